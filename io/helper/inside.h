// What every helper program does for itself.
#ifndef TS_INSIDE_H
#define TS_INSIDE_H

// A helper finds its end of the socket there.
enum { TS_HELPER_SOCKET = 3 };

// Call it first. It closes what was inherited, and makes a crash cheap.
void ts_helper_prepare(void);

// From now on, the process ends if it uses more processor time than that many bytes can need.
void ts_helper_allow_time(double bytes);

#endif
