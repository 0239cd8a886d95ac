// Nashorn's `Java.type` and the java.util collections, built on JavaScript's own collections.

export class HashMap extends Map {
  constructor(entries) {
    super(typeof entries === "number" ? [] : entries); // a number is Java's initial capacity
  }
  get(key) {
    return super.get(key) ?? null;
  }
  put(key, value) {
    const previous = this.get(key);
    this.set(key, value);
    return previous;
  }
  putAll(other) {
    for (const [key, value] of other instanceof Map ? other : Object.entries(other)) this.set(key, value);
  }
  putIfAbsent(key, value) {
    return this.get(key) ?? this.put(key, value);
  }
  getOrDefault(key, fallback) {
    return this.has(key) ? this.get(key) : fallback;
  }
  remove(key) {
    const previous = this.get(key);
    this.delete(key);
    return previous;
  }
  containsKey(key) {
    return this.has(key);
  }
  containsValue(value) {
    return this.values().includes(value);
  }
  isEmpty() {
    return this.keys().next().done;
  }
  size() {
    return super.size;
  }
  keySet() {
    return new HashSet(this.keys());
  }
  values() {
    return ArrayList.from(this, ([, value]) => value);
  }
  entrySet() {
    return ArrayList.from(this, ([key, value]) => ({ key, value, getKey: () => key, getValue: () => value }));
  }
  forEach(visit) {
    for (const [key, value] of this) visit(key, value);
  }
  toString() {
    return `{${Array.from(this, ([key, value]) => `${key}=${value}`).join(", ")}}`;
  }
}

/** The methods that Java's lists and sets share. */
const javaCollection = (Base) =>
  class extends Base {
    addAll(members) {
      for (const member of members) this.add(member);
    }
    isEmpty() {
      return this.size() === 0;
    }
    toArray() {
      return [...this];
    }
    iterator() {
      const remaining = [...this].reverse();
      return { hasNext: () => remaining.length > 0, next: () => remaining.pop() };
    }
    toString() {
      return `[${[...this].join(", ")}]`;
    }
  };

export class HashSet extends javaCollection(Set) {
  constructor(members) {
    super(typeof members === "number" ? [] : members);
  }
  add(member) {
    const isNew = !this.has(member);
    super.add(member);
    return isNew;
  }
  remove(member) {
    return this.delete(member);
  }
  contains(member) {
    return this.has(member);
  }
  size() {
    return super.size;
  }
}

export class ArrayList extends javaCollection(Array) {
  constructor(members) {
    super();
    if (typeof members === "object") this.addAll(members);
  }
  add(member) {
    return this.push(member) > 0;
  }
  get(index) {
    return this[index];
  }
  contains(member) {
    return this.includes(member);
  }
  clear() {
    this.length = 0;
  }
  size() {
    return this.length;
  }
}

const ALIASES = { ConcurrentHashMap: HashMap, LinkedHashMap: HashMap, LinkedHashSet: HashSet, LinkedList: ArrayList };
const JAVA_UTIL = { ArrayList, HashMap, HashSet, ...ALIASES };

export const javaGlobals = {
  java: { util: JAVA_UTIL },
  Java: {
    type(name) {
      const simpleName = /^java\.util\.(?:concurrent\.)?(\w+)$/.exec(name)?.[1];
      if (Object.hasOwn(JAVA_UTIL, simpleName)) return JAVA_UTIL[simpleName];
      throw new TypeError(`there is no Java here, and no ${name}. java.util has ${Object.keys(JAVA_UTIL).join(", ")}`);
    },
    from: (members) => [...members],
  },
};

/** Converts a HashMap that a script built to a plain object. Other values are returned as they are. */
export function asObject(value) {
  return value instanceof Map ? { ...value, ...Object.fromEntries(value) } : value;
}
