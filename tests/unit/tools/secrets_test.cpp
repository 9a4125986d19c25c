// Tokens are put together from pieces, so that no scanner takes this file for a leak.
#include "ncclguard/secrets.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "dossier/bundle_masking.h"
#include "dossier/journal.h"
#include "dossier/masking.h"
#include "support/journal_builder.h"

namespace ncclguard::secrets {
namespace {

using std::string;

string drawn(size_t size, std::string_view from = "q7ZxK2mVb9TnR4cWj8LdY3hFs6GpA5eU") {
  string text;
  while (text.size() < size) text += from;
  return text.substr(0, size);
}

string masked(const Input& input, Values values = {}, size_t limit = 1 << 16) {
  string out(limit, '?');
  return string(mask(input, values, out));
}

string values_of(const string& entry) {
  string values;
  find_in_variable(entry, [&](std::string_view value) { values.append(value).push_back('\0'); });
  return values;
}

string stars(const string& secret) { return string(secret.size(), kMask); }

const string kHex = drawn(40, "3fa9c07be41d5628");
const string kHuggingFace = "hf_" + drawn(34);

struct Leak {
  string before;
  string secret;
  string after;
};

std::vector<Leak> leaks() {
  std::vector<Leak> all{
      {"postgres://app:", "hunter2", "@db:5432/runs"},
      {"redis://:", "p@ss/word", "@cache and me@example.org"},
      {"redis://:", "ab/34+12", "@cache"},
      {"https://", kHex, "@example.org/repo.git"},
      {"https://", kHex + ":x-oauth-basic", "@example.org/repo.git"},
      {"https://b.example.org/o?X-Amz-Expires=60&X-Amz-Signature=", kHex, "&x-id=GetObject"},
      {"https://b.example.org/o?sv=2024&sig=", "ab%2Bcd%3D", " failed"},
      {"https://example.org/v1?key=", "plainwords", ""},
      {"Authorization: Bearer ", drawn(24), "\r\n"},
      {"{'Authorization': 'Basic ", "dXNlcjpwdw==", "'}"},
      {"sent Bearer ", kHex, " twice"},
      {"host=db password=", "swordfish", " port=5432"},
      {"PGPASSWORD=", "my_secret_password", " psql"},
      {"Config(user=me, password=", "s3cr(et!x", ")"},
      {"password: ", "swordfish", "\n"},
      {"Server=db;Pwd=", drawn(20), ";"},
      {"aws_secret_access_key = ", "/" + drawn(39), ""},
      {"login(token=\"", "opensesame", "\")"},
      {"token=", "abcd1234efgh", ""},
      {"token: str = '", "opensesame", "'"},
      {R"({"api_key": ")", R"(two \"words)", R"(", "n": 1})"},
      {R"({\"clientSecret\":\")", "abc", R"(\"})"},
      {"os.environ[\"WANDB_API_KEY\"] = \"", kHex, "\""},
      {"setenv(\"HF_TOKEN\", \"", "opensesame", "\", 1);"},
      {"wandb.login(key=\"", kHex, "\")"},
      {"train.py --token ", "opensesame", " --steps 5"},
      {"['train.py', '--api-key', '", "abc", "']"},
      {"wrong password '", "letmein", "' for app"},
      {string("-----BEGIN RSA PRIVATE") + " KEY-----", "\n" + drawn(64) + "\n", "-----END RSA"},
      {"Authorization: Api-Key ", kHex, " | next"},
      {"Authorization: ApiKey ", drawn(24), ""},
      {"Proxy-Authorization: Negotiate ", drawn(24), "\r\n"},
      {"authorization: SharedKey ", "account:" + drawn(24), ""},
      {"Authorization: Token ", "opensesame", " was sent"},
      {"Authorization: ", kHex, " 401"},
      {"{'Authorization': 'SSWS ", kHex, "'}"},
      {"[('Authorization', 'Token ", kHex, "')]"},
      {"[(b'x-api-key', b'", "opensesame", "'), (b'accept', b'json')]"},
      {"[('user', 'me'), ('password', '", "swordfish", "')]"},
      {"password=", "Tr0ub4dor&xyz", " next"},
      {"password=", "Tr0ub;4d'or", "; next"},
      {"/login?user=me&password=", "hunter2", "&next=home"},
      {"password=", "john.smith", ""},
      {"api_key=", "john.smith", ""},
      {"password=", "P4ss.w0rd(1", ""},
      {"password=", "TOP_SECRET", ""},
      {"password = ", "swordfish", "\n"},
      {"wrong password: ", "CorrectHorse", " for app"},
      {"bad password: ", "123", ""},
      {"Uid=sa;Pwd=", "hunter2", ";"},
      {"UID=sa;PWD=", "{Sup3r;S3cret}", ";Initial Catalog=runs"},
      {"user=me pass=", "Sup3rS3cret!", ""},
      {"env MONGO_PASS=", "swordfish", " mongosh"},
      {"API key: ", drawn(22), ""},
      {"Invalid API key: ", "opensesame", ""},
      {"Secret Access Key: ", drawn(40), ""},
      {"Invalid API key ", kHex, " for project"},
      {"got client_secret: ", "OpenSesame", ""},
      {"db:\n  secret: ", "swordfish", "\n"},
      {"Unknown token: '", "abcd1234efgh", "'"},
      {"curl -sS -u me:", "hunter2", " https://example.org"},
      {"curl https://example.org --user 'me:", "two words", "'"},
      {"Command '['curl', '-u', 'me:", "hunter2", "']' returned non-zero exit status 22."},
      {"sshpass -p ", "hunter2", " ssh node7"},
      {"mysql -u root -p", "hunter2", " runs"},
      {"['docker', 'login', '-u', 'me', '-p', '", "hunter2", "']"},
      {"get(url, auth=(\"admin\", \"", "Sup3rS3cret!", "\"), timeout=5)"},
      {"HTTPBasicAuth(user, '", "swordfish", "')"},
      {"api_keys=['", "opensesame", "']"},
      {"api_keys=['', '", "opensesame", "']"},
      {"smtp://me@example.org:", "hunter2", "@mail"},
      {"Cookie: ", "theme=dark; session=" + drawn(16), "\r\nHost: hub"},
      {"<Code>InvalidToken</Code><Token-0>", drawn(40), "</Token-0>"},
      {"<SecretAccessKey>", drawn(40), "</SecretAccessKey>"},
      {"Command # 1 (AUTH ", "me hunter2", ") of pipeline caused error"},
      {"Connection<host=cache,password=", "hunter2", ",db=0>"},
      {"Authentication failed for 'https://oauth2:", "abcDEF123", "@git.example.org/a/b.git/'"},
      {"--index-url https://__token__:", "abc123xyz", "@pypi.example.org/simple"},
      {"in header value: 'Token ", kHex, "'"},
      {"padding", kHuggingFace, ""},
      {"line\\n", "sk-" + drawn(48), ""},
  };
  for (const string& token :
       {kHuggingFace, "ghp_" + drawn(36), "github_pat_" + drawn(22) + "_" + drawn(59), "glpat-" + drawn(20),
        "AKIA" + drawn(16, "Q7ZXK2MV"), "AIza" + drawn(35), "ya29." + drawn(60),
        "sk-proj-" + drawn(9) + "-" + drawn(70), "sk-ant-" + ("api03-" + drawn(93)),
        "xoxb-" + ("1234-5678-" + drawn(24)), "wandb_v1_" + drawn(77), "nvapi-" + drawn(64),
        "pypi-" + ("AgEIcHlwaS5vcmc" + drawn(60)), "eyJ" + drawn(17) + ".eyJ" + drawn(30) + "." + drawn(43)}) {
    all.push_back({"401 for '", token, "' at step 3"});
  }
  return all;
}

TEST(Secrets, OnlyTheSecretIsMaskedWhereverTheTextIsCut) {
  for (const auto& [before, secret, after] : leaks()) {
    const string text = string(before).append(secret).append(after);
    const string wanted = string(before).append(stars(secret)).append(after);
    for (size_t limit = 0; limit <= text.size(); ++limit) {
      if (masked({text}, {}, limit) == wanted.substr(0, limit)) continue;
      ADD_FAILURE() << text << " cut at " << limit << " gave " << masked({text}, {}, limit);
      break;
    }
    EXPECT_EQ(masked({wanted}), wanted);
  }
}

TEST(Secrets, OrdinaryTextStaysWhole) {
  for (const string& text : std::vector<string>{
           "_ZN2at6native45hf_fusedRotaryEmbeddingForwardKernelVersion2IfEEvPT_",
           "void at::native::token::secret<float>(Key, Auth*)",
           "triton_poi_fused_embedding_masked_fill_0",
           "/data/hf_cache/models--meta--llama/snapshots/" + kHex + "/config.json",
           "/runs/wandb/" + kHex,
           "/mnt/disk-" + kHex + "/task-7/sk-learn-baseline-2025-01-31/token.py:12",
           "GPU-8ca5d1f0-77aa-4c1e-9b0d-0123456789ab",
           "commit " + kHex,
           "cache_key=" + kHex,
           "key=" + kHex,
           "token = tokens[i]",
           "token_stream = antlr4.Stream(lexer), IPV4_PAT = '[0-9]{1,3}', include_password: bool",
           "sorted(rows, key=key)",
           "f(token=hf_token, password=password, api_key=args.api_key, secret=read(path), auth=None)",
           "pad_token=\"<pad>\", eos_token='<|endoftext|>', token='[MASK]', token=\"hello\"",
           "max_tokens=4096 token_id=50256 num_tokens: 123456789 tokenizer=sentencepiece token=128000",
           "Assertion `token < vocab_size && secret == expected` failed.",
           "Unexpected token: something",
           "invalid credentials: permission denied",
           "/etc/passwd: No such file or directory",
           "--token-file /run/secrets/hf --password --verbose",
           "password_file=pw.txt credentials=/etc/gcp/key.json",
           "f\"Bearer {token}\" needs Bearer authentication, and Basic ConvBlock",
           "tcp://10.0.0.1:29500/a@b https://[::1]:80/ ssh://git@example.org:22/x hf://datasets/a@main",
           "docker://pytorch:2.11@sha256:" + kHex,
           "f\"https://{user}:{password}@example.org\"",
           "missing state_key='layers.0.attention.wq.weight'",
           "need [\"HF_TOKEN\", \"WANDB_API_KEY\"] or ('token', 'attention_mask')",
           "CUDA error in forward_pass: cudaErrorIllegalAddress700",
           "in fusion_pass: cudaErrorIllegalAddress700, in the backward pass: layer12.attention",
           "access_token: 401 Unauthorized",
           "Unknown token: 'international'",
           "Failed to get secret: AccessDeniedException",
           "Failed to get secret: NoSuchKey. Failed to load credentials: [Errno 2] No such file",
           "get_secret: botocore.exceptions.ClientError: An error occurred",
           "prompt_token='<|im_start|>user' token='\u2581international'",
           "ssh://git@github.com:org/repo.git@main",
           "Authorization: Access denied",
           "password: field required, API key: missing",
           "/etc/passwd: Read-only file system",
           "columns ['user', 'password', 'email']",
           "prompt_tokens=12,completion_tokens=30 token=5,position=3000",
           "connect(password=self.pw, secret=vault.client_secret)",
           "PWD=/home/Me/Projects/Llama3/checkpoints/run12 PASS: test_allreduce",
           "docker run -u 1000:1000 -p 80:80 image; curl --user-agent a:b -u me",
           "can't find the secret 'prod/db/main', and secret \"hf-creds\" not found",
           R"(Missing key(s) in state_dict: "cls_token", "dist_token", "blocks.0.norm1.weight".)",
           "token_dtype=torch.float32 token_embedding=embedding_v2",
           "Unexpected token: 'layer_norm2'",
           "Access denied for user 'root'@'10.0.0.1' (using password: YES)",
           "API key must be 40 characters long, yours was 12",
           "could not read Password for 'https://me@github.com': No such device or address",
           "<Key>checkpoints/run12/model.pt</Key> load_credentials(path, 'r')",
           "NET/IB: Got completion from peer 10.0.0.2<4711> with status=12 opcode=0 rkey=0x1fffbf00 pkey=65535",
       }) {
    EXPECT_EQ(masked({text}), text);
  }
}

TEST(Secrets, InSourceOnlyLiteralsAndCommentsAreMasked) {
  const auto source = [](const string& line) { return masked({.text = line, .code = true}); };
  EXPECT_EQ(source("connect(password=pw2, dsn='password=pw2')  # api_key=abc"),
            "connect(password=pw2, dsn='password=***')  # api_key=***");
  EXPECT_EQ(source("log('password=' + pw + '!')"), "log('password=' + pw + '!')");
  EXPECT_EQ(source("login('" + drawn(24) + "')"), "login('" + stars(drawn(24)) + "')");
  EXPECT_EQ(source("get(url, auth=(\"admin\", \"Sup3rS3cret!\"))"), "get(url, auth=(\"admin\", \"************\"))");
  const string model = "load('Qwen2ForSequenceClassification', 'Qwen/Qwen3-30B-A3B-Instruct-2507', '" + kHex + "')";
  EXPECT_EQ(source(model), model);
  EXPECT_EQ(source("find('cuMemAllocFromPoolAsync')"), "find('cuMemAllocFromPoolAsync')");
}

TEST(Secrets, VariablesAreJudgedByNameAndValue) {
  for (const string name :
       {"HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "DB_PASSWD", "apiKey", "REGISTRY_AUTH",
        "MY_CREDENTIALS", "NCCL_SECRET_TOKEN_2", "SMTP_PASS", "CI_JOB_TOKEN", "MONGO_PASS", "SSHPASS", "HF_TOKENS",
        "RABBITMQ_DEFAULT_PASS", "PG_PWD", "DBPASS", "ES_PW"}) {
    EXPECT_EQ(masked({"got open-sesame."}, values_of(name + "=open-sesame\n")), "got ***********.") << name;
  }
  EXPECT_EQ(masked({kHex}, values_of("OPENAI_KEY=" + kHex)), stars(kHex));
  EXPECT_EQ(masked({"bad hunter2"}, values_of("DATABASE_URL=postgres://app:hunter2@db/runs")), "bad *******");
  for (const string list : {"first-key,second-key", "first-key second-key", R"(["first-key", "second-key"])"}) {
    EXPECT_EQ(masked({"second-key, first-key"}, values_of("API_KEYS=" + list)), "**********, *********") << list;
  }
  for (const string entry :
       {"PWD=/aB3xK9mQ2/zR7tY4wE1/uI8oP5aS6dF0gH", "OLDPWD=/aB3xK9mQ2/zR7tY4wE1/uI8oP5aS6dF0gH", "BYPASS=everything",
        "COMPASS=north-west", "FORWARD_PASS=compiled", "GPU_PASS_THROUGH=everything", "TRAIN_TOKENS=1.500e12",
        "STOP_TOKENS=Observation,Question", "TOKENIZERS_PARALLELISM=false", "MAX_TOKENS=4096", "TOKEN_BUDGET=100000000",
        "SSH_AUTH_SOCK=/tmp/ssh-Xy1/agent.7", "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json",
        "HF_TOKEN_PATH=cache/token", "GIT_AUTHOR_NAME=somebody", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "AUTH=disabled",
        "PWD=/home/me/run-2025", "OPENAI_API_KEY=EMPTY"}) {
    EXPECT_EQ(values_of(entry), "") << entry;
  }
}

TEST(Secrets, APasswordThatIsAWordLeavesPathsWhole) {
  EXPECT_EQ(masked({"/home/ubuntu/ubuntu.py: ubuntu was refused"}, values_of("PASSWORD=ubuntu")),
            "/home/ubuntu/ubuntu.py: ****** was refused");
}

TEST(Secrets, WhatAnOlderShimCutIsMaskedToo) {
  const string values = values_of("MY_SECRET=open-sesame");
  for (const auto& [before, secret, after] : std::vector<Leak>{{"got ", kHuggingFace.substr(0, 9), ""},
                                                               {"got ", "open-s", ""},
                                                               {"https://app:", "hunt", ""},
                                                               {"token='", "ab", ""}}) {
    EXPECT_EQ(masked({.text = before + secret, .cut = true}, values), before + stars(secret));
    EXPECT_EQ(masked({before + secret + "..."}, values).find(before + stars(secret)), 0U) << secret;
    EXPECT_EQ(masked({before + secret}, values), before + secret);
  }
}

TEST(Secrets, AJournalIsMaskedPastATextThatWasNeverFinished) {
  testing::JournalBuilder builder;
  const string unfinished = "half of " + kHuggingFace;
  builder.text(unfinished);
  const format::Text message = builder.text("password=swordfish");
  builder.add(format::Incident{.kind = format::IncidentKind::kAbort, .message = message});
  string bytes = builder.bytes();
  bytes[bytes.find(unfinished) - sizeof(uint32_t)] = '\0';

  const string packed = dossier::masked_journal(bytes);
  EXPECT_EQ(packed.find("hf_"), string::npos);
  EXPECT_EQ(packed.find("swordfish"), string::npos);
  const dossier::Process process = dossier::load_journal(dossier::memory_bytes(packed), "journal");
  EXPECT_EQ(process.damage, "");
  EXPECT_EQ(process.text(message), "password=*********");
}

TEST(Secrets, ADamagedStateRecordIsMaskedAsText) {
  EXPECT_EQ(dossier::masked_state_record(R"({"state":1,"texts":[")" + kHuggingFace),
            R"({"state":1,"texts":[")" + stars(kHuggingFace));
}

}  // namespace
}  // namespace ncclguard::secrets
