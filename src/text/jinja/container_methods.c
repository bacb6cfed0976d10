/* The methods of dicts, lists and tuples. The sandbox withholds those that would change their owner, but
 * their names still hide a dict's keys from `dict.name`. */
#include "text/jinja/builtins.h"

static Value get(const Call *call) {
    const Value *found = dict_find(call->vm, call->self.object, call->args[0]);
    return found ? *found : value_or(call->args[1], NONE);
}

static Value view(const Call *call) {
    return dict_view(call->vm, call->self.object, (Kind)call->variant);
}

/* Nothing can change a list or a dict, so it is its own copy. */
static Value copy(const Call *call) {
    return call->self;
}

static Value count(const Call *call) {
    const Object *list = call->self.object;
    int64_t found = 0;
    for (size_t i = 0; i < list->count; i++) found += value_equal(call->vm, list->items[i], call->args[0]);
    return value_int(found);
}

static Value position(const Call *call) {
    const Object *list = call->self.object;
    for (size_t i = 0; i < list->count; i++)
        if (value_equal(call->vm, list->items[i], call->args[0])) return value_int((int64_t)i);
    vm_fail(call->vm, "the item is not in the list");
}

const Builtin dict_methods[] = {
    {"get", get, "_ | _"},
    {"items", view, "", KIND_ITEMS},
    {"keys", view, "", KIND_KEYS},
    {"values", view, "", KIND_VALUES},
    {"copy", copy, ""},
    {"clear"},
    {"pop"},
    {"popitem"},
    {"setdefault"},
    {"update"},
    {0},
};

const Builtin list_methods[] = {{"count", count, "_"}, {"index", position, "_"}, {"copy", copy, ""}, {0}};
const Builtin tuple_methods[] = {{"count", count, "_"}, {"index", position, "_"}, {0}};
