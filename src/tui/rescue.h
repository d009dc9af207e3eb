/* Puts the terminal back if the process crashes or exits while the screen is up. */
#pragma once

#include <termios.h>

/* `sequence` takes the terminal out of screen mode. Until qs_rescue_disarm, what is written to a
 * standard error that is the terminal is held back, so that it neither spoils the screen nor
 * vanishes with it. */
void qs_rescue_arm(const struct termios *modes, const char *sequence);
void qs_rescue_disarm(void);
