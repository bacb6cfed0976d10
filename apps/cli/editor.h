/* Reads lines from the terminal: through libedit where the build has it, or else plainly. */
#pragma once

#include "base/str.h"

typedef enum LineStatus { LINE_READ, LINE_INTERRUPTED, LINE_END } LineStatus;

void editor_open(void);
void editor_close(void);
/* Appends a line, with its line end. With libedit, a paste of several lines is one. */
LineStatus editor_read(const char *prompt, Buffer *line);
