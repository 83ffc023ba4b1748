"""The models of the classic benchmark suites, on random inputs of the real shapes."""
