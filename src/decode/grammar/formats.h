/* The values of a schema's "format" that are enforced. Any other is a mere annotation, as the standard says.
 */
#pragma once

#include "base/str.h"

/* A pattern that matches whole texts of that format, or NULL. */
const char *format_pattern(Str name);
