/* Where no other program can be run. */
#include "media/child.h"

bool child_run(const Child *child, Error *error) {
    return fail(error, ERROR_UNSUPPORTED, "this build cannot run %s", child->arguments[0]);
}

bool child_collect(Child child, size_t limit, Buffer *out, Error *error) {
    (void)limit, (void)out;
    return child_run(&child, error);
}
