// How far a source has got in event time, judged from its recent records. No single record is believed: a time counts
// only once most of the history has reached it, so up to 15 fast records among the last 24 change nothing.

export const LENGTH = 24;
export const QUORUM = 16;

/** Records that are closer together than this reach a quorum soon enough without the rule for slow sources. */
const MIN_SLOW_STEP = 1000;
/** The quorum's time and the least time are 8 records apart, so this allows twice the usual gap for the newer 15. */
const END_MARGIN = 4;

const quorumOf = (times) => times.toSorted((a, b) => b - a)[Math.min(QUORUM, times.length) - 1];

export class History {
  /** The event time that the records prove the source to have reached. It never decreases. */
  reached = -Infinity;
  /** Two ring buffers. The next record goes to the index `#next`. */
  #times = new Float64Array(LENGTH).fill(-Infinity);
  #arrivals = new Float64Array(LENGTH);
  #next = 0;
  length = 0;
  /** The time of the last record. */
  last = -Infinity;
  /** How many of the times are after `reached`. It is not kept up while all of them are in order. */
  #ahead = 0;
  /** How many of the last times are in order. */
  #inOrder = 0;
  /** How many records in a row have each been at least `MIN_SLOW_STEP` after the one before. */
  #slowSteps = 0;

  /** `records` are `[time, arrival]`, oldest first. */
  constructor(records = [], reached = -Infinity) {
    this.reached = reached;
    this.addAll(records);
  }

  get isConfirmed() {
    return this.length >= QUORUM;
  }

  get records() {
    return Array.from({ length: this.length }, (_, i) => {
      const index = (this.#next - this.length + i + LENGTH) % LENGTH;
      return [this.#times[index], this.#arrivals[index]];
    });
  }

  get lastArrival() {
    return Math.max(...this.#arrivals);
  }

  addAll(records) {
    for (const [time, arrival] of records) this.add(time, arrival);
  }

  add(time, arrival) {
    const times = this.#times;
    const index = this.#next;
    const forgotten = times[index];
    const step = time - this.last;
    times[index] = this.last = time;
    this.#arrivals[index] = arrival;
    this.#next = index === LENGTH - 1 ? 0 : index + 1;
    if (this.length < LENGTH) this.length++;
    this.#slowSteps = step >= MIN_SLOW_STEP && this.length > 1 ? Math.min(this.#slowSteps + 1, LENGTH) : 0;
    if (this.#slowSteps >= QUORUM - 1) this.reached = Math.max(this.reached, this.#timeAtSlowestPace());

    const wasSorted = this.#inOrder === LENGTH;
    this.#inOrder = step >= 0 ? Math.min(this.#inOrder + 1, LENGTH) : 1;
    if (this.#inOrder === LENGTH) {
      // The usual case needs no search.
      this.reached = Math.max(this.reached, times[(this.#next + LENGTH - QUORUM) % LENGTH]);
      return;
    }
    if (wasSorted || this.#slowSteps >= QUORUM - 1) this.#countAhead();
    else this.#ahead += Number(time > this.reached) - Number(forgotten > this.reached);
    if (this.#ahead < QUORUM) return;
    this.reached = this.#leastAhead();
    this.#countAhead();
  }

  #countAhead() {
    let ahead = 0;
    for (let i = 0; i < LENGTH; i++) if (this.#times[i] > this.reached) ahead++;
    this.#ahead = ahead;
  }

  #leastAhead() {
    let least = Infinity;
    for (let i = 0; i < LENGTH; i++)
      if (this.#times[i] > this.reached && this.#times[i] < least) least = this.#times[i];
    return least;
  }

  /**
   * Waiting for a quorum would keep a slow source 15 records behind. If its last records are in order, at least their
   * smallest step has passed between any two. One step is left out, because it may be the jump to a fast clock.
   */
  #timeAtSlowestPace() {
    let first = this.#times[(this.#next + LENGTH - 1) % LENGTH];
    let smallest = Infinity;
    for (let back = 2; back <= QUORUM; back++) {
      const earlier = this.#times[(this.#next - back + LENGTH) % LENGTH];
      smallest = Math.min(smallest, first - earlier);
      first = earlier;
    }
    return first + (QUORUM - 2) * smallest;
  }

  /**
   * The greatest time that is ordinary progress for the next record. The 8th and the 16th greatest times are eight
   * usual steps apart, whatever a few wrong times say. Wall time that has passed explains as much event time.
   */
  limitAt(arrival, tolerance) {
    const isSorted = this.#inOrder === LENGTH;
    const [times, least] = isSorted ? [this.#times, this.#next] : [this.#times.toSorted(), 0];
    const greatest = (rank) => times[(least + LENGTH - rank) % LENGTH];
    const waited = arrival - this.#arrivals[(this.#next + LENGTH - 1) % LENGTH];
    return greatest(1) + Math.max(tolerance, 2 * (greatest(QUORUM / 2) - greatest(QUORUM))) + Math.max(waited, 0);
  }

  /** The source's event time at its last arrival. Each record has aged by the wall time since its own arrival. */
  get estimate() {
    if (this.length === 0) return this.reached;
    const { records, lastArrival } = this;
    const aged = quorumOf(records.map(([time, arrival]) => time + lastArrival - arrival));
    return Math.max(this.reached, Math.min(aged, Math.max(...this.#times)));
  }

  /** The time at which the source stops if no more records come: its greatest time that is not an outlier. */
  get end() {
    const times = this.records.map(([time]) => time);
    if (this.length < LENGTH) return times.at(-1) ?? -Infinity;
    const quorum = quorumOf(times);
    const limit = quorum + END_MARGIN * (quorum - Math.min(...times));
    return Math.max(this.reached, ...times.filter((time) => time <= limit));
  }

  /** The history without the records that arrived after a wall time. */
  until(wallTime) {
    return new History(this.records.filter(([, arrival]) => arrival <= wallTime));
  }

  save() {
    return { records: this.records.flat(), reached: this.reached };
  }

  static restore({ records, reached }) {
    const pairs = Array.from({ length: records.length / 2 }, (_, i) => records.slice(2 * i, 2 * i + 2));
    return new History(pairs, reached);
  }
}
