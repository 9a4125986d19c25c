#include "dossier/bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>

#include "ncclguard/format.h"

namespace ncclguard::dossier {
namespace {

constexpr uint64_t kPieceSize = 1 << 16;

// Runs of zeros are left as holes.
class Spool {
 public:
  Spool() {
    const char* folder = std::getenv("TMPDIR");
    std::string name = fmt::format("{}/ncclguard-bundle-XXXXXX", folder != nullptr && *folder != 0 ? folder : "/tmp");
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail();
    unlink(name.c_str());
  }
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() { close(descriptor_); }

  // Returns where that room begins.
  uint64_t grow(uint64_t bytes) {
    if (ftruncate(descriptor_, static_cast<off_t>(size_ + bytes)) != 0) fail();
    size_ += bytes;
    return size_ - bytes;
  }

  void write(uint64_t offset, std::string_view data) {
    if (data.find_first_not_of('\0') == std::string_view::npos) return;
    while (!data.empty()) {
      const ssize_t done = pwrite(descriptor_, data.data(), data.size(), static_cast<off_t>(offset));
      if (done <= 0) fail();
      offset += static_cast<uint64_t>(done);
      data.remove_prefix(static_cast<size_t>(done));
    }
  }

  void read(uint64_t offset, void* into, uint64_t count) const {
    if (pread(descriptor_, into, count, static_cast<off_t>(offset)) != static_cast<ssize_t>(count)) fail();
  }

 private:
  [[noreturn]] static void fail() {
    throw Unreadable(fmt::format("it cannot be unpacked in TMPDIR: {}", std::strerror(errno)));
  }

  int descriptor_ = -1;
  uint64_t size_ = 0;
};

class SpooledBytes final : public Bytes {
 public:
  SpooledBytes(std::shared_ptr<Spool> spool, uint64_t start, uint64_t size)
      : spool_(std::move(spool)), start_(start), size_(size) {}

  uint64_t size() override { return size_; }

  void read(uint64_t offset, void* into, uint64_t count) override {
    if (offset > size_ || count > size_ - offset) throw Unreadable("the file is cut short");
    spool_->read(start_ + offset, into, count);
  }

 private:
  std::shared_ptr<Spool> spool_;
  uint64_t start_;
  uint64_t size_;
};

class Unpacker {
 public:
  Unpacker(Bytes& bundle, const BundleLimits& limits) : bundle_(bundle), size_(bundle.size()), limits_(limits) {
    archive_read_support_filter_gzip(archive_.get());
    archive_read_support_format_tar(archive_.get());
    check(archive_read_open(archive_.get(), this, nullptr, next_piece, nullptr));
  }

  // The next regular file's name; false at the end.
  bool next(std::string& name) {
    for (;;) {
      if (check(archive_read_next_header(archive_.get(), &entry_)) == ARCHIVE_EOF) return false;
      if (++members_ > limits_.members) throw Unreadable(fmt::format("it has over {} members", limits_.members));
      const char* path = archive_entry_pathname(entry_);
      name = path != nullptr ? path : "";
      if (archive_entry_filetype(entry_) == AE_IFREG && archive_entry_hardlink(entry_) == nullptr) return true;
      pass(nullptr, 0);
    }
  }

  std::shared_ptr<Bytes> keep(const std::string& name) {
    if (declared() > limits_.member_bytes) {
      throw Unreadable(fmt::format("its member {} is larger than {} bytes", name, limits_.member_bytes));
    }
    const uint64_t start = spool_->grow(declared());
    pass(spool_.get(), start);
    return std::make_shared<SpooledBytes>(spool_, start, declared());
  }

  void skip() { pass(nullptr, 0); }

 private:
  uint64_t declared() const { return static_cast<uint64_t>(archive_entry_size(entry_)); }

  void pass(Spool* spool, uint64_t start) {
    const auto refuse_beyond = [&](uint64_t more) {
      if (more > limits_.total_bytes - unpacked_) {
        throw Unreadable(fmt::format("it unpacks to more than {} bytes", limits_.total_bytes));
      }
    };
    if (archive_entry_sparse_count(entry_) == 0) refuse_beyond(declared());
    const void* data = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    while (check(archive_read_data_block(archive_.get(), &data, &size, &offset)) != ARCHIVE_EOF) {
      refuse_beyond(size);
      unpacked_ += size;
      const auto place = static_cast<uint64_t>(offset);
      if (place > declared() || size > declared() - place) throw Unreadable("a member is longer than it says");
      if (spool != nullptr) spool->write(start + place, {static_cast<const char*>(data), size});
    }
  }

  int check(int status) const {
    if (status == ARCHIVE_OK || status == ARCHIVE_EOF || status == ARCHIVE_WARN) return status;
    if (members_ == 0 && archive_errno(archive_.get()) == EILSEQ)
      throw Unreadable("not a bundle; read a compressed log with `zcat FILE | ncclguard report -`");
    const char* cause = archive_error_string(archive_.get());
    throw Unreadable(fmt::format("not a bundle, or a damaged one: {}", cause != nullptr ? cause : "it is cut short"));
  }

  // Called from C, so it throws nothing.
  static la_ssize_t next_piece(archive* reader, void* self, const void** piece) try {
    auto& unpacker = *static_cast<Unpacker*>(self);
    const uint64_t count = std::min(kPieceSize, unpacker.size_ - unpacker.position_);
    unpacker.bundle_.read(unpacker.position_, unpacker.piece_.data(), count);
    unpacker.position_ += count;
    *piece = unpacker.piece_.data();
    return static_cast<la_ssize_t>(count);
  } catch (const Unreadable& cause) {
    archive_set_error(reader, EIO, "%s", cause.what());
    return ARCHIVE_FATAL;
  }

  Bytes& bundle_;
  uint64_t size_;
  const BundleLimits& limits_;
  std::string piece_ = std::string(kPieceSize, '\0');
  std::shared_ptr<Spool> spool_ = std::make_shared<Spool>();
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  archive_entry* entry_ = nullptr;
  uint64_t position_ = 0;
  uint64_t members_ = 0;
  uint64_t unpacked_ = 0;
};

}  // namespace

void add_bundle(Sources& sources, Bytes& bundle, const std::string& path, const BundleLimits& limits) {
  std::map<std::string, Sources::Item> folders;
  try {
    Unpacker unpacker(bundle, limits);
    for (std::string name; unpacker.next(name);) {
      const size_t split = name.rfind('/') + 1;
      const std::string file = name.substr(split);
      if (file != format::kJournalFile && file != format::kStateFile) {
        unpacker.skip();
        continue;
      }
      std::shared_ptr<Bytes> bytes = unpacker.keep(name);
      Sources::Item& item = folders[name.substr(0, split)];
      (file == format::kJournalFile ? item.journal : item.state) = std::move(bytes);
      (file == format::kJournalFile ? item.path : item.state_path) = fmt::format("{}/{}", path, name);
    }
    if (folders.empty()) throw Unreadable("it holds no dossier");
  } catch (const Unreadable& cause) {
    sources.gaps.push_back({path, cause.what()});
  }
  for (auto& [folder, item] : folders) sources.items.push_back(std::move(item));
}

}  // namespace ncclguard::dossier
