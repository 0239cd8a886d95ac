// Tells the static analysis which of the names that a script uses do not exist, once the script is loaded.

/**
 * Each path is a global followed by members, such as ["parse", "sylog"]. Returns [path, names] for each path whose last
 * name is the first to be missing, where `names` are those that exist in its place.
 */
export function missingNames(paths) {
  return paths.flatMap((path) => {
    const owner = path.slice(0, -1).reduce((value, name) => value?.[name], globalThis);
    if (owner === undefined || owner === null) return [];
    const has = (name) => (owner === globalThis ? owner[name] !== undefined : name in Object(owner));
    return has(path.at(-1)) ? [] : [[path, Object.getOwnPropertyNames(owner).filter(has)]];
  });
}
