/* weir plan */
#include "cli/cli.h"

int command_plan(const Call *call) {
    Error error;
    error_set(&error, ERROR_UNSUPPORTED, "this build has no %s command", commands[call->command].name);
    return report_error(&error);
}
