//# choice
// One round of OP_TOP or OP_ROUTE: a workgroup sorts SIZE of a row's COUNT keys, and keeps the best. The first round makes its
// keys from the scores, and the last writes the picks. A key is a rank and an id.
const KEPT = 64u;
const THREADS = 256u;
const APART = SIGMOID || ROOT_SOFTPLUS;

var<workgroup> keys: array<vec2u, SIZE>;
var<workgroup> group_ranks: array<u32, KEPT>;
var<private> row: u32;
var<private> softmax = vec2f(0.0, 1.0);  // the highest score, and the divisor

// Orders as the floats do, with what is not a number lowest.
fn rank_of(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    let size = bits & 0x7FFFFFFFu;
    return select(select(0x80000000u + size, 0x80000000u - size, bits != size), 0u, size > 0x7F800000u);
}

fn score_of(id: u32) -> f32 {
    return load(at.scores + row * WIDTH + id);
}

fn share_of(id: u32) -> f32 {
    if ROOT_SOFTPLUS { return sqrt(softplus(score_of(id))); }
    if SIGMOID { return sigmoid(score_of(id)); }
    return power(score_of(id) - softmax.x) / softmax.y;
}

fn merit_of(id: u32) -> f32 {
    if has_bias { return share_of(id) + vectors[at.bias + id]; }
    return select(score_of(id), share_of(id), GROUPS > 0u);
}

fn find_softmax(t: u32) {
    var top = LOWEST;
    var total = 0.0;
    for (var id = t; id < WIDTH; id += THREADS) { top = max(top, score_of(id)); }
    top = reduce(top, t, true);
    for (var id = t; id < WIDTH; id += THREADS) { total += power(score_of(id) - top); }
    softmax = vec2f(top, reduce(total, t, false));
}

fn keep_best_groups(t: u32) {
    let size = WIDTH / max(GROUPS, 1u);
    var best = vec2f(LOWEST);
    for (var id = t * size; t < GROUPS && id < (t + 1u) * size; id++) {
        best = vec2f(max(best.x, merit_of(id)), max(best.y, min(best.x, merit_of(id))));
    }
    if t < GROUPS { group_ranks[t] = rank_of(best.x + best.y); }
    workgroupBarrier();
    for (var id = t; id < WIDTH; id += THREADS) {
        let own = id / size;
        var better = 0u;
        for (var g = 0u; g < GROUPS; g++) {
            better += u32(group_ranks[g] > group_ranks[own] || (group_ranks[g] == group_ranks[own] && g < own));
        }
        if better >= KEPT_GROUPS { keys[id].x = 0u; }
    }
}

// A bitonic sort, best first.
fn sort_keys(t: u32) {
    for (var run = 2u; run <= SIZE; run *= 2u) {
        for (var apart = run / 2u; apart > 0u; apart /= 2u) {
            workgroupBarrier();
            for (var pair = t; pair < SIZE / 2u; pair += THREADS) {
                let i = 2u * pair - (pair & (apart - 1u));
                let a = keys[i];
                let b = keys[i + apart];
                if (b.x > a.x || (b.x == a.x && b.y < a.y)) == ((i & run) == 0u) {
                    keys[i] = b;
                    keys[i + apart] = a;
                }
            }
        }
    }
    workgroupBarrier();
}

fn weight_of(id: u32) -> f32 {
    if !ROUTES { return score_of(id); }
    var total = select(1.0, 1e-37, RESCALE);
    for (var i = 0u; RESCALE && i < PICKS; i++) { total += share_of(keys[i].y); }
    return share_of(id) / total * select(1.0, vectors[at.scales + id], has_scales);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    row = id.y;
    if ROUTES && !APART && COUNT <= SIZE { find_softmax(t); }
    for (var i = t; i < SIZE; i += THREADS) {
        let number = id.x * SIZE + i;
        let earlier = at.keys + 2u * (row * COUNT + number);
        keys[i] = vec2u(0u, NONE);
        if number < COUNT && has_keys { keys[i] = vec2u(values[earlier], values[earlier + 1u]); }
        if number < COUNT && !has_keys { keys[i] = vec2u(rank_of(merit_of(number)), number); }
    }
    if GROUPS > 0u { keep_best_groups(t); }
    sort_keys(t);
    if COUNT > SIZE && t < KEPT {
        let kept = at.out + 2u * ((row * parts_of(COUNT, SIZE) + id.x) * KEPT + t);
        values[kept] = keys[t].x;
        values[kept + 1u] = keys[t].y;
    } else if COUNT <= SIZE && t < PICKS {
        values[at.out + 2u * (row * PICKS + t)] = keys[t].y;
        store(at.out + 2u * (row * PICKS + t) + 1u, weight_of(keys[t].y));
    }
}
