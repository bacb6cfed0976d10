/* Files that the build puts into a program. A table of them ends with a row that has no name. */
#pragma once

#include "base/str.h"

typedef struct EmbeddedFile {
    const char *name;
    Str content; /* NUL-terminated too */
} EmbeddedFile;
