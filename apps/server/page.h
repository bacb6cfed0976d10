/* The files of web/, which the build puts into the program. */
#pragma once

#include "base/embedded.h"

extern const EmbeddedFile page_files[];

/* The page runs only its own scripts, reaches only this server, and can turn no string into markup. */
#define PAGE_POLICY                                                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "    \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "      \
    "trusted-types 'none'"
