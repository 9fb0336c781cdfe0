# systemd's files. It reads these folders under both /usr and /usr/local, whatever libdir is.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

systemdunit_DATA = gemmd.service gemmd@.service gemmd@.socket
dist_systemdunit_DATA = packaging/gemmd.socket
dist_sysusers_DATA = packaging/gemmd.conf
CLEANFILES += $(systemdunit_DATA)
EXTRA_DIST += packaging/gemmd.service.in packaging/instance.sed

gemmd.service: packaging/gemmd.service.in Makefile
	$(AM_V_GEN)sed 's|[@]bindir@|$(bindir)|' $(srcdir)/packaging/gemmd.service.in >$@

gemmd@.service: gemmd.service packaging/instance.sed
	$(AM_V_GEN)sed -f $(srcdir)/packaging/instance.sed gemmd.service >$@

gemmd@.socket: packaging/gemmd.socket packaging/instance.sed
	$(AM_V_GEN)sed -f $(srcdir)/packaging/instance.sed $(srcdir)/packaging/gemmd.socket >$@
