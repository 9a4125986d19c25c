// Where `watch` shows a job: redrawn on a terminal, and as plain lines in a log.
#pragma once

#include <string>

#include "report/status/status.h"

namespace ncclguard::cli {

class Screen {
 public:
  Screen();

  // A log gets the whole status when the situation changes, and otherwise one line a minute.
  void show(const report::Status& status);

  // For a time without a status. A log gets it once.
  void say(const std::string& line);

 private:
  void redraw(const std::string& text);

  bool is_terminal_;
  bool is_cleared_ = false;
  std::string situation_;
  dossier::WallTime logged_ = 0;
};

}  // namespace ncclguard::cli
