# pip installs the Python client. Make only carries it in the tarball.

EXTRA_DIST += client/python/LICENSE client/python/README.md client/python/pyproject.toml \
	client/python/gemmd/py.typed $(call sources_matching,client/python/gemmd/*.py) \
	$(call sources_matching,client/python/gemmd/torch/*.py) \
	bench/python_round_trip.py bench/workloads.py \
	examples/language_model.py examples/numpy_layers.py examples/search_docs.py
