// A JVM turns SIGSEGV into NullPointerException once it has compiled the code. It arms the shim from its agent.
public class NullChecks {
  static int length(String text) {
    return text.length();
  }

  public static void main(String[] arguments) {
    int caught = 0;
    for (int round = 1; round <= 400_000; ++round) {
      try {
        length(round % 100_000 == 0 ? null : "text");
      } catch (NullPointerException expected) {
        ++caught;
      }
    }
    System.out.println(caught);
  }
}
