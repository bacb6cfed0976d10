/* Filters, tests, methods and global functions. Each file has a table of them, which ends in an empty row. */
#pragma once

#include "text/jinja/interpreter.h"

enum { MAX_PARAMETERS = 5 };

typedef struct Call {
    Vm *vm;
    Value self; /* the subject of a filter or test, or the owner of a method */
    int variant;
    Value args[MAX_PARAMETERS]; /* absent where not given */
    Arguments rest;             /* everything, if the parameters are "*" */
} Call;

typedef Value BuiltinFunction(const Call *call);

struct Builtin {
    const char *name;
    BuiltinFunction *run; /* NULL for a method that the sandbox withholds */
    /* Names with a space between them. "_" cannot be given by keyword, and those after a "|" are optional. */
    const char *parameters;
    int variant; /* tells apart the rows that share a function */
};

extern const Builtin scalar_filters[], sequence_filters[], jinja_tests[], jinja_globals[];
extern const Builtin string_methods[], dict_methods[], list_methods[], tuple_methods[], loop_methods[],
    cycler_methods[];

/* These return NULL for an unknown name. */
const Builtin *builtin_filter(Str name);
const Builtin *builtin_test(Str name);
const Builtin *builtin_global(Str name);
const Builtin *builtin_method(Value owner, Str name);

Value builtin_call(Vm *vm, const Builtin *builtin, Value self, Arguments arguments);
/* Calls what builtin_filter or builtin_test found for `name`, and fails if that was nothing. */
Value builtin_apply(Vm *vm, const Builtin *builtin, Value name, Value subject, Arguments arguments);
Value function_new(Vm *vm, const Builtin *builtin, Value self);

/* Each of these serves as a filter and as a method. Their variants are a Casing, a Side and a Side. */
BuiltinFunction builtin_change_case, builtin_strip, builtin_pad;
