//# recurrent
// Where a row of an input starts. A replay reads the log.
fn row_at(input: u32, logged: u32, width: u32, row: u32) -> u32 {
    return select(logged + batch.replayed_row * width, input, batch.replayed_row == NONE) + row * width;
}

//# conv
// A thread takes one channel along one sequence. The state is [tap][channel].
const KEPT = TAPS - 1u;

// Counted from the oldest input that the state has.
fn input(s: Sequence, place: u32, channel: u32) -> f32 {
    if place >= KEPT { return load(row_at(at.x, at.x_log, WIDTH, s.first_row + place - KEPT) + channel); }
    return select(0.0, bitcast<f32>(state[(s.slot * KEPT + place) * WIDTH + channel]), s.index > 0u);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let s = sequence(id.y);
    if id.x >= WIDTH { return; }
    for (var r = 0u; r < s.rows; r++) {
        var sum = select(0.0, vectors[at.bias + id.x], has_bias);
        for (var tap = 0u; tap < TAPS; tap++) { sum += vectors[at.weight + id.x * TAPS + tap] * input(s, r + tap, id.x); }
        store(at.out + (s.first_row + r) * WIDTH + id.x, activate(sum, ACTIVATION));
    }
    for (var place = 0u; !s.tentative && place < KEPT; place++) {
        state[(s.slot * KEPT + place) * WIDTH + id.x] = bitcast<u32>(input(s, s.rows + place, id.x));
    }
}

//# scan
// The delta rule or Mamba's scan, along one sequence. A thread holds the line of a head's state that gives one output. In
// a slot that is [head][key][output].
const QUADS = (KEY_WIDTH + 3u) / 4u;
const RUNS = (VALUE_WIDTH + 63u) / 64u;

var<workgroup> keys: array<vec4f, QUADS>;
var<workgroup> queries: array<vec4f, QUADS>;
var<workgroup> decays: array<vec4f, QUADS>;
var<private> held: array<vec4f, QUADS>;

fn x_at(row: u32, column: u32) -> f32 {
    return load(row_at(at.x, at.x_log, X_WIDTH, row) + column);
}

// Adds `amount` times the keys to the line, and returns its product with the queries.
fn update(amount: f32) -> f32 {
    var sum = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        held[i] = held[i] * decays[i] + amount * keys[i];
        sum += held[i] * queries[i];
    }
    return dot(sum, vec4f(1.0));
}

fn stage(row: u32, head: u32, t: u32) {
    workgroupBarrier();
    for (var i = t; i < QUADS; i += 64u) {
        var four = array<vec3f, 4>();
        for (var j = 0u; j < 4u && 4u * i + j < KEY_WIDTH; j++) { four[j] = key_query_decay(row, head, 4u * i + j); }
        let lines = transpose(mat4x3f(four[0], four[1], four[2], four[3]));
        keys[i] = lines[0];
        queries[i] = lines[1];
        decays[i] = lines[2];
    }
    workgroupBarrier();
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let s = sequence(id.y);
    let head = id.x / RUNS;
    let output = id.x % RUNS * 64u + t;
    let live = output < VALUE_WIDTH;
    let first = (s.slot * HEADS + head) * 4u * QUADS * VALUE_WIDTH + output;
    let apart = vec4u(0u, 1u, 2u, 3u) * VALUE_WIDTH;
    for (var i = 0u; live && s.index > 0u && i < QUADS; i++) {
        let w = first + 4u * i * VALUE_WIDTH + apart;
        held[i] = bitcast<vec4f>(vec4u(state[w.x], state[w.y], state[w.z], state[w.w]));
    }
    for (var row = s.first_row; row < s.first_row + s.rows; row++) {
        stage(row, head, t);
        if live { store(at.out + (row * HEADS + head) * VALUE_WIDTH + output, advance(row, head, output)); }
    }
    for (var i = 0u; live && !s.tentative && i < QUADS; i++) {
        let w = first + 4u * i * VALUE_WIDTH + apart;
        let bits = bitcast<vec4u>(held[i]);
        state[w.x] = bits.x;
        state[w.y] = bits.y;
        state[w.z] = bits.z;
        state[w.w] = bits.w;
    }
}

//# delta
fn key_query_decay(row: u32, head: u32, i: u32) -> vec3f {
    let query = select(head / (HEADS / KEY_HEADS), head % KEY_HEADS, TILED) * KEY_WIDTH + i;
    let own = select(head, head * KEY_WIDTH + i, BY_CHANNEL);
    let a = load(row_at(at.a, at.a_log, HEADS * select(1u, KEY_WIDTH, BY_CHANNEL), row) + own) + vectors[at.bias + own];
    let rate = vectors[at.rate + head];
    let decay = power(select(rate * softplus(a), FLOOR * sigmoid(-rate * a), FLOOR != 0.0));
    return vec3f(x_at(row, KEY_HEADS * KEY_WIDTH + query), x_at(row, query), decay);
}

fn advance(row: u32, head: u32, output: u32) -> f32 {
    var sums = mat3x4f();
    for (var i = 0u; i < QUADS; i++) {
        sums += mat3x4f(keys[i] * keys[i], queries[i] * queries[i], held[i] * decays[i] * keys[i]);
    }
    let dots = vec4f(1.0) * sums;
    let factors = inverseSqrt(dots.xy + EPSILON);
    let v = x_at(row, 2u * KEY_HEADS * KEY_WIDTH + head * VALUE_WIDTH + output);
    let change = sigmoid(load(row_at(at.b, at.b_log, HEADS, row) + head)) * (v - factors.x * dots.z);
    return update(change * factors.x) * factors.y / sqrt(f32(KEY_WIDTH));
}

//# mamba
fn step_of(row: u32, head: u32) -> f32 {
    return softplus(load(row_at(at.a, at.a_log, HEADS, row) + head) + vectors[at.bias + head]);
}

fn key_query_decay(row: u32, head: u32, i: u32) -> vec3f {
    let key = HEADS * VALUE_WIDTH + head / (HEADS / KEY_HEADS) * KEY_WIDTH + i;
    return vec3f(x_at(row, key), x_at(row, key + KEY_HEADS * KEY_WIDTH), power(vectors[at.rate + head] * step_of(row, head)));
}

fn advance(row: u32, head: u32, output: u32) -> f32 {
    let x = x_at(row, head * VALUE_WIDTH + output);
    return update(step_of(row, head) * x) + vectors[at.skip + head] * x;
}
