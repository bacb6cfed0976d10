#include "tier/trial.h"

#include <math.h>

#include "base/size.h"

enum { FIRST_COMPARISONS = 3, ROUNDS_BETWEEN = 15 };

/* A tie goes to `off`, and no single round can overturn a settled verdict. */
static const double MARGIN = 0.03, MOST_EVIDENCE = 0.7, NEW_WEIGHT = 0.3;

bool trial_verdict(const Trial *t) {
    return t->advantage > MARGIN;
}

void trial_record(Trial *t, double work, double seconds) {
    t->work += work;
    t->seconds += seconds;
    if (t->work < t->round_work || t->seconds <= 0) return;
    double rate = t->work / t->seconds;
    t->work = t->seconds = 0;
    if (t->on == trial_verdict(t)) {
        t->last_rate = rate;
        if (++t->rounds >= (t->comparisons < FIRST_COMPARISONS ? 1 : ROUNDS_BETWEEN)) t->on = !t->on;
        return;
    }
    double gain = log(t->on ? rate / t->last_rate : t->last_rate / rate);
    t->advantage += NEW_WEIGHT * (MIN(MAX(gain, -MOST_EVIDENCE), MOST_EVIDENCE) - t->advantage);
    t->comparisons++;
    t->rounds = 0;
    t->on = trial_verdict(t);
}
