/* weir probe */
#include "cli/cli.h"

int command_probe(const Call *call) {
    Error error;
    error_set(&error, ERROR_UNSUPPORTED, "this build has no %s command", commands[call->command].name);
    return report_error(&error);
}
