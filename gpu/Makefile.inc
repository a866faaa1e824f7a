libengine_la_SOURCES += gpu/probe.c gpu/probe.h
