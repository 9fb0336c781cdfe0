# `make check-packages` installs gemmd in each way that the manual gives, and runs the README's
# examples. It is apart from `make check`, because it needs a git checkout and pip's index.
EXTRA_DIST += $(call sources_matching,tests/packages/*.py)

daemon_phonies += check-packages
check-packages: test-packages dist
	@$(run_tests) --scripts 'packages/test_*.py' --timeout-s 900
