# The crash path runs in signal handlers, in a process whose heap and locks may be broken. Its objects may call each
# other and what crash_path.imports lists, and nothing else; the shim does not link otherwise.
CRASH_PATH_SOURCES := $(filter-out %/threads.cpp %/forks.cpp %/signal_stack.cpp, \
    $(wildcard $(patsubst %,shim/%/*.cpp,safe options journal runtime incident publish crash))) \
  $(patsubst %,shim/callsite/%.cpp,frame_table python_crash python_lines)
CRASH_PATH_IMPORTS := shim/crash/crash_path.imports

$(OBJ)/shim/crash_path.ok: $(CRASH_PATH_SOURCES:%.cpp=$(OBJ)/%.o) $(CRASH_PATH_IMPORTS)
	$(call step,CHECK)
	shim/crash/check-imports $(CRASH_PATH_IMPORTS) $(filter %.o,$^)
	@touch $@

$(SHIM): $(OBJ)/shim/crash_path.ok

# The job's signal handlers run above these frames, and may throw or end their thread. Without clean-up code, the job's
# unwinder passes through them and never meets the shim's private one.
$(patsubst %,$(OBJ)/shim/%.o,crash/signals crash/actions crash/overflow crash/signal_stack \
  safe/large_stack hooks/process hooks/process_signals hooks/process_libraries hooks/process_threads): \
  private override CXXFLAGS += -fno-exceptions
