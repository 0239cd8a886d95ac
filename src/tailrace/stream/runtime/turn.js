// Where the work in hand stands in the order of one call's results. It lets those of key groups be put in one order.

/** What follows from a record or a tick, in its order. Within a stage, results go by time, part and key. */
export const STAGES = { closing: 0, silence: 1, expiry: 2, record: 3, tick: 4 };

export const turn = {
  record: 0,
  stage: 0,
  time: 0,
  part: 0,

  to(stage, time = 0, part = 0) {
    this.stage = stage;
    this.time = time;
    this.part = part;
  },
};
