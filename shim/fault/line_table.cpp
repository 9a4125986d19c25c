#include "fault/line_table.h"

#include <algorithm>
#include <vector>

#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/python.h"

namespace ncclguard::fault {
namespace {

enum Opcode : uint8_t {
  kExtended = 0,
  kCopy = 1,
  kAdvancePc = 2,
  kAdvanceLine = 3,
  kSetFile = 4,
  kConstAddPc = 8,
  kFixedAdvancePc = 9
};
// The last is NVIDIA's. It gives the number, within the sequence, of the row from which later rows were inlined.
enum ExtendedOpcode : uint8_t { kEndSequence = 1, kSetAddress = 2, kInlinedCall = 0x90 };

// Reads zeros beyond its end.
struct Cursor {
  std::string_view bytes;
  size_t at = 0;

  [[nodiscard]] bool more() const { return at < bytes.size(); }
  uint8_t byte() { return more() ? bytes[at++] : 0; }
  void skip(uint64_t count) { at += std::min<uint64_t>(count, bytes.size() - at); }

  uint64_t fixed(unsigned size) {
    uint64_t value = 0;
    for (unsigned index = 0; index < size; ++index) value |= uint64_t{byte()} << (8 * index);
    return value;
  }

  // LEB128. A negative value comes as its two's complement.
  uint64_t number(bool is_signed = false) {
    uint64_t value = 0;
    unsigned shift = 0;
    uint8_t part = 0x80;
    for (; (part & 0x80) != 0 && shift < 64; shift += 7) {
      part = byte();
      value |= static_cast<uint64_t>(part & 0x7f) << shift;
    }
    return is_signed && shift < 64 && (part & 0x40) != 0 ? value | ~uint64_t{0} << shift : value;
  }

  std::string_view text() {
    const std::string_view found = bytes.substr(at, bytes.find('\0', at) - at);
    skip(found.size() + 1);
    return found;
  }

  // The next `count` bytes, at the same offsets.
  Cursor take(uint64_t count) {
    const size_t start = at;
    skip(count);
    return {bytes.substr(0, at), start};
  }
};

struct Row {
  uint64_t address = 0;
  uint64_t file = 1;
  uint64_t line = 1;
  uint64_t caller = 0;  // 1 + a row's index, or 0
};

// One compilation unit's header and program.
class Unit {
 public:
  Unit(Cursor bytes, const SequenceStarts& starts, uint64_t address) : in_(bytes), starts_(starts), address_(address) {}

  std::optional<SourceLine> search() {
    if (!read_header()) return std::nullopt;
    while (in_.more() && !found_) step(in_.byte());
    return found_;
  }

 private:
  bool read_header() {
    const uint64_t version = in_.fixed(2);
    Cursor header = in_.take(in_.fixed(4));
    instruction_bytes_ = header.byte();
    header.skip(version == 4 ? 2 : 1);
    line_base_ = static_cast<int8_t>(header.byte());
    line_range_ = header.byte();
    opcode_base_ = header.byte();
    if (version < 2 || version > 4 || line_range_ == 0 || opcode_base_ == 0) return false;
    for (unsigned opcode = 1; opcode < opcode_base_; ++opcode) operands_.push_back(header.byte());
    for (auto folder = header.text(); !folder.empty(); folder = header.text()) folders_.push_back(folder);
    for (auto name = header.text(); !name.empty(); name = header.text()) {
      files_.emplace_back(header.number(), name);
      header.number();  // its time
      header.number();  // its size
    }
    return true;
  }

  void step(uint8_t opcode) {
    if (opcode >= opcode_base_) {
      advance((opcode - opcode_base_) / line_range_);
      row_.line += line_base_ + (opcode - opcode_base_) % line_range_;
      return add_row();
    }
    switch (opcode) {
      // clang-format off
      case kExtended: return extended(in_.take(in_.number()));
      case kCopy: return add_row();
      case kAdvancePc: return advance(in_.number());
      case kAdvanceLine: row_.line += in_.number(true); return;
      case kSetFile: row_.file = in_.number(); return;
      case kConstAddPc: return advance((UINT8_MAX - opcode_base_) / line_range_);
      case kFixedAdvancePc: row_.address += in_.fixed(2); return;
      default: for (unsigned left = operands_[opcode - 1]; left > 0; --left) in_.number();
        // clang-format on
    }
  }

  void extended(Cursor operands) {
    const uint8_t opcode = operands.byte();
    if (opcode == kInlinedCall) row_.caller = operands.number();
    if (opcode == kSetAddress) {
      const auto start = starts_.find(operands.at);
      wanted_ = start != starts_.end();
      if (wanted_) row_.address = start->second + operands.fixed(sizeof(uint64_t));
    }
    if (opcode != kEndSequence) return;
    if (address_ < row_.address) look_up();
    rows_.clear();
    row_ = {};
    wanted_ = false;
  }

  void advance(uint64_t instructions) { row_.address += instructions * instruction_bytes_; }
  void add_row() {
    if (wanted_) rows_.push_back(row_);
  }

  void look_up() {
    size_t number = rows_.size();
    while (number > 0 && rows_[number - 1].address > address_) --number;
    while (number > 0) {
      const Row& row = rows_[number - 1];
      std::string file = path_of(row.file);
      if (file.empty() || row.line == 0) return;
      found_ = {std::move(file), static_cast<uint32_t>(row.line)};
      if (row.caller >= number || !vendor::mentions(found_->file, vendor::kDeviceLibraryFolders)) return;
      number = row.caller;
    }
  }

  [[nodiscard]] std::string path_of(uint64_t file) const {
    if (file - 1 >= files_.size()) return {};
    const auto& [folder, name] = files_[file - 1];
    if (name.starts_with('/') || folder - 1 >= folders_.size()) return std::string(name);
    return std::string(folders_[folder - 1]).append("/").append(name);
  }

  Cursor in_;
  const SequenceStarts& starts_;
  const uint64_t address_;

  uint8_t instruction_bytes_ = 0;
  int8_t line_base_ = 0;
  uint8_t line_range_ = 0;
  uint8_t opcode_base_ = 0;
  std::vector<uint8_t> operands_;  // how many each standard opcode has
  std::vector<std::string_view> folders_;
  std::vector<std::pair<uint64_t, std::string_view>> files_;

  Row row_;
  bool wanted_ = false;
  std::vector<Row> rows_;  // of the present sequence
  std::optional<SourceLine> found_;
};

}  // namespace

std::optional<SourceLine> find_line(std::string_view table, const SequenceStarts& starts, uint64_t address) {
  for (Cursor units{table}; units.more();) {
    if (auto found = Unit(units.take(units.fixed(4)), starts, address).search()) return found;
  }
  return std::nullopt;
}

}  // namespace ncclguard::fault
