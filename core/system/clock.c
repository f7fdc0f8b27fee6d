#include <errno.h>
#include <math.h>
#include <time.h>

#include "ffi.h"

static _Thread_local double pinned;

void ls_pin_time(double seconds) { pinned = seconds; }

static double read_clock(clockid_t clock) {
  if (pinned > 0) return pinned;
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double ls_clock(void) { return read_clock(CLOCK_MONOTONIC); }

double ls_now(void) { return read_clock(CLOCK_REALTIME); }

void ls_block(double seconds) {
  if (pinned > 0) {
    pinned += seconds;
    return;
  }
  struct timespec left = {(time_t)seconds, (long)((seconds - floor(seconds)) * 1e9)};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

uint32_t ls_time_format(double seconds, const char *pattern, char *into, uint32_t room) {
  time_t whole = (time_t)floor(seconds);
  struct tm parts;
  if (!gmtime_r(&whole, &parts)) return 0;
  parts.tm_zone = "UTC";
  return (uint32_t)strftime(into, room, pattern, &parts);
}

bool ls_time_parse(const char *text, const char *pattern, double *seconds) {
  struct tm parts = {.tm_year = 70, .tm_mday = 1};
  const char *rest = strptime(text, pattern, &parts);
  if (!rest || *rest) return false;
  long offset = parts.tm_gmtoff;
  int day = parts.tm_mday;
  int second = parts.tm_sec; /* apart, so that a leap second does not move the day */
  parts.tm_sec = 0;
  *seconds = (double)(timegm(&parts) + second - offset);
  return parts.tm_mday == day;
}
