# The manual pages take their tables and examples from the docs, so that each is written once.
nodist_man_MANS = libgemmd.3
if BUILD_DAEMON
nodist_man_MANS += gemmd.8
endif
if HAVE_JANSSON
nodist_man_MANS += gemmctl.1
endif
CLEANFILES += $(nodist_man_MANS)
EXTRA_DIST += man/expand.awk man/gemmctl.1.in man/gemmd.8.in man/libgemmd.3.in

expand_page = $(AWK) -v root='$(top_srcdir)' -v version='$(VERSION)' -v docdir='$(docdir)' \
	-f $(top_srcdir)/man/expand.awk $(top_srcdir)/man/$@.in >$@.new && mv $@.new $@

gemmd.8: man/gemmd.8.in man/expand.awk docs/daemon.md Makefile
	$(AM_V_GEN)$(expand_page)

gemmctl.1: man/gemmctl.1.in man/expand.awk docs/gemmctl.md Makefile
	$(AM_V_GEN)$(expand_page)

libgemmd.3: man/libgemmd.3.in man/expand.awk README.md Makefile
	$(AM_V_GEN)$(expand_page)

# The pages refer to these.
doc_DATA = $(call sources_matching,docs/*.*)
