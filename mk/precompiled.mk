# Parsing the standard headers takes half of a file's time to compile, so each folder below has them precompiled. The
# lists hold none of the project's headers, so no edit to the code makes them stale. Lint compiles without them, and
# still finds a missing #include. Where a file's flags do not match, the compiler reads the headers as text.
STANDARD_HEADERS := algorithm array atomic map memory optional span string string_view unordered_map vector
READER_HEADERS := $(STANDARD_HEADERS) chrono filesystem functional set variant fmt/format.h
TEST_HEADERS := $(READER_HEADERS) gmock/gmock.h gtest/gtest.h

# $(call precompile,FOLDER,HEADERS,SOURCES)
define precompile
$(OBJ)/$1/precompiled.h: SYSTEM_HEADERS = $2
$(3:%.cpp=$(OBJ)/%.o): private PRECOMPILED = -include $(OBJ)/$1/precompiled.h
$(3:%.cpp=$(OBJ)/%.o): | $(OBJ)/$1/precompiled.h
endef
$(eval $(call precompile,shim,$(STANDARD_HEADERS) mutex cuda.h,$(SHIM_SOURCES)))
$(eval $(call precompile,tools,$(READER_HEADERS),$(TOOLS_SOURCES) $(TOOLS_MAIN)))
$(eval $(call precompile,tools/sim,$(STANDARD_HEADERS) chrono functional future sstream,$(wildcard tools/sim/*/*.cpp)))
$(eval $(call precompile,tests/unit/shim,$(TEST_HEADERS),$(UNIT_SHIM_TESTS)))
$(eval $(call precompile,tests/unit/tools,$(TEST_HEADERS),$(UNIT_TOOLS_TESTS)))

$(OBJ)/%/precompiled.h: mk/precompiled.mk | $(REQUIREMENTS)
	$(call step,PCH)
	printf '#include <%s>\n' $(SYSTEM_HEADERS) >$@
	$(CXX) $(BASE_FLAGS) $(PART_FLAGS) $(CPPFLAGS) $(CXXFLAGS) -x c++-header $@ -o $@.gch
