# systemd's files. It reads these folders under both /usr and /usr/local, whatever libdir is.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

systemdunit_DATA = gemmd.service
dist_systemdunit_DATA = packaging/gemmd.socket
dist_sysusers_DATA = packaging/gemmd.conf
CLEANFILES += gemmd.service
EXTRA_DIST += packaging/gemmd.service.in

gemmd.service: packaging/gemmd.service.in Makefile
	$(AM_V_GEN)sed 's|[@]bindir@|$(bindir)|' $(srcdir)/packaging/gemmd.service.in >$@
