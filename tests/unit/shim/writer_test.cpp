#include "safe/writer.h"

#include <gtest/gtest.h>

#include <string>

#include "journal/naming.h"
#include "safe/names.h"
#include "safe/system.h"

namespace ncclguard::safe {
namespace {

template <class Value>
std::string written(Value value) {
  Buffer<128> out;
  return std::string((out << value).view());
}

template <class Value>
std::string written_by(void (*write)(Writer&, Value), std::type_identity_t<Value> value) {
  Buffer<128> out;
  write(out, value);
  return std::string(out.view());
}

TEST(Writer, Numbers) {
  EXPECT_EQ(written(INT64_MIN), "-9223372036854775808");
  EXPECT_EQ(written(UINT64_MAX), "18446744073709551615");
  EXPECT_EQ(written(0), "0");
  EXPECT_EQ(written(hex(0xab, 4)), "00ab");
}

TEST(Writer, DropsWhatDoesNotFit) {
  Buffer<4> out;
  EXPECT_STREQ((out << "abcdef" << 1).c_str(), "abc");
}

TEST(Writer, InvalidUtf8IsSpelt) {
  EXPECT_EQ(written(Printable{"\xc0\xaf \xed\xa0\x80 \xf0\x9f"}), R"(\xc0\xaf \xed\xa0\x80 \xf0\x9f)");
  EXPECT_EQ(written(Quoted{"a\xff\"\n\t"}), R"("a\ufffd\"\n\u0009")");
}

TEST(Writer, ACutSplitsNoCharacter) {
  EXPECT_EQ(written(Printable{"a\u00e9\u00e9", 4}), "a\u00e9...");
  EXPECT_EQ(written(Quoted{"ab\"", 3}), R"("ab...")");
}

TEST(Writer, AShellWordRunsNothing) {
  EXPECT_EQ(written(ShellWord{"/a/b-1"}), "/a/b-1");
  EXPECT_EQ(written(ShellWord{"$(a) 'b'\n"}), R"($'$(a) \'b\'\x0a')");
}

TEST(Names, LoseTheirArguments) {
  EXPECT_EQ(written_by(write_function_name, "_ZN2at6native12_GLOBAL__N_16kernelILi128EEEvl"), "at::native::kernel");
  EXPECT_EQ(written_by(write_function_name, "_ZL4fillPf"), "fill");
  EXPECT_EQ(written_by(write_type_name, "St13runtime_error"), "std::runtime_error");
  for (const char* plain : {"triton_poi_0", "_Z99short", "_Z", ""})
    EXPECT_EQ(written_by(write_function_name, plain), plain);
}

TEST(Names, Dates) { EXPECT_EQ(written_by(journal::write_utc, 1'709'251'199 * kSecond), "20240229T235959Z"); }

}  // namespace
}  // namespace ncclguard::safe
