int dependency_function(void) { return 1; }
