import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A bounded log of what the latest writes did, from which a gateway corrects the copies that are older than they are.
/// It is held in memory, and each entry is also an item in the cache's storage. The oldest entries make room.
///
/// Each entry has a rising stamp, and each copy that is kept for offline use has the latest stamp from when it was
/// requested. So which came first is known exactly, whatever the clocks of this machine and the server do.
package final class RecentWrites: Sendable {
    /// Carries the stamp among a stored response's headers. No caller sees it.
    static let stampHeader: Header.Name = "Netqueue-Write-Stamp"
    private static let itemPrefix = "writes1-"
    private static let maxBytes = 16 << 20
    /// What an entry takes in memory besides its text, so that small ones count too.
    private static let overhead = 256

    package struct Entry: Sendable {
        package let name: String
        package fileprivate(set) var scope: String
        package let value: Data
        /// With a URL, the entry is removed along with the cached responses of that URL or of its identity.
        package var url: RawURL?
        package var identity: String?
        package fileprivate(set) var stamp = 0

        package init(_ name: String, in scope: String, value: Data) {
            self.name = name
            self.scope = scope
            self.value = value
        }

        fileprivate var key: Key { Key(scope: scope, name: name) }
    }

    fileprivate struct Key: Hashable {
        let scope: String
        let name: String
    }

    private struct State {
        var isOpen = false
        var stamp = 0
        var entries = LRUDictionary<Key, Entry>()
        /// Each scope's names in the order of their stamps. A line whose entry has a newer stamp, or is gone, is void.
        var logs: [String: (lines: [(stamp: Int, name: String)], count: Int)] = [:]

        mutating func insert(_ entry: Entry) {
            let old = entries[entry.key]
            let size = entry.value.count + entry.name.utf8.count + 2 * entry.scope.utf8.count
            entries.set(entry, cost: size + RecentWrites.overhead, for: entry.key)
            stamp = max(stamp, entry.stamp)
            guard old?.stamp != entry.stamp else { return }
            var log = logs.removeValue(forKey: entry.scope) ?? ([], 0)
            let position = log.lines.lastIndex { $0.stamp < entry.stamp }.map { $0 + 1 } ?? 0
            log.lines.insert((entry.stamp, entry.name), at: position)
            if old == nil { log.count += 1 }
            if log.lines.count > 2 * log.count + 16 { log.lines.removeAll { !isCurrent($0, in: entry.scope) } }
            logs[entry.scope] = log
        }

        mutating func remove(_ key: Key) {
            guard entries.remove(key) != nil else { return }
            logs[key.scope]?.count -= 1
            if logs[key.scope]?.count == 0 { logs[key.scope] = nil }
        }

        func isCurrent(_ line: (stamp: Int, name: String), in scope: String) -> Bool {
            entries[Key(scope: scope, name: line.name)]?.stamp == line.stamp
        }
    }

    private let store: CacheStore
    private let storage: BestEffortStorage
    private let time: any TimeSource
    private let state = Mutex(State())
    /// Held while entries change, so that memory and storage change in the same order.
    private let lock = KeyedLock<Bool>()

    init(store: CacheStore, storage: BestEffortStorage, time: any TimeSource) {
        self.store = store
        self.storage = storage
        self.time = time
    }

    /// The stamp of the latest entry, or 0.
    package var stamp: Int { state.withLock { $0.stamp } }

    /// The least stamp that the next entry can get. The wall clock keeps it above the stamps of stored copies even if
    /// the entries have been lost.
    package var nextStamp: Int { max(stamp + 1, time.now.milliseconds * 1000) }

    /// Loads the stored entries, the first time that it is called.
    package func open() async {
        await lock.withLock {
            guard !state.withLock({ exchange(&$0.isOpen, with: true) }) else { return }
            var entries: [Entry] = []
            let salt = await store.open()
            for item in await storage.attempt({ try await $0.entries(withPrefix: Self.itemPrefix) }) ?? [] {
                let entry = await storage.attempt { try await $0.read(item.key).map(Entry.init(decoding:)) }
                if let entry, let salt, Self.itemName(of: entry.key, salt: salt) == item.key {
                    entries.append(entry)
                } else if salt != nil {
                    await storage.write(nil, for: item.key)
                }
            }
            entries.sort { $0.stamp < $1.stamp }
            state.withLock { for entry in entries { $0.insert(entry) } }
        }
    }

    package func entry(_ name: String, in scope: String) -> Entry? {
        state.withLock { $0.entries[Key(scope: scope, name: name)] }
    }

    /// The names of a scope's entries that are newer than `stamp`, newest first.
    package func names(in scope: String, after stamp: Int, limit: Int) -> [String] {
        state.withLock { state in
            var names: [String] = []
            for line in (state.logs[scope]?.lines ?? []).reversed() {
                guard line.stamp > stamp, names.count < limit else { break }
                if state.isCurrent(line, in: scope) { names.append(line.name) }
            }
            return names
        }
    }

    /// Adds or replaces an entry. Unless `isStored`, it lasts only as long as the process.
    package func save(_ entry: Entry, keepingStamp: Bool = false, isStored: Bool) async {
        await lock.withLock {
            var entry = entry
            entry.stamp = (keepingStamp ? self.entry(entry.name, in: entry.scope)?.stamp : nil) ?? nextStamp
            await put(entry, isStored: isStored)
            while let oldest = state.withLock({ $0.entries.cost > Self.maxBytes ? $0.entries.oldest : nil }) {
                await remove(oldest)
            }
        }
    }

    /// Renames scopes. Where both have an entry of one name, the newer stays.
    package func move(fromScopesStarting old: String, to new: String, isStored: Bool) async {
        await lock.withLock {
            let scopes = state.withLock { $0.logs.keys.filter { $0.hasBytePrefix(old) } }
            for scope in scopes {
                for name in names(in: scope, after: 0, limit: .max).reversed() {
                    guard var entry = entry(name, in: scope) else { continue }
                    await remove(entry.key)
                    entry.scope = new + String(decoding: scope.utf8.dropFirst(old.utf8.count), as: UTF8.self)
                    if self.entry(name, in: entry.scope)?.stamp ?? 0 < entry.stamp {
                        await put(entry, isStored: isStored)
                    }
                }
            }
        }
    }

    /// Removes the entries that have a URL and match.
    func remove(where matches: (_ url: RawURL, _ identity: String?) -> Bool) async {
        await open()
        await lock.withLock {
            for key in state.withLock({ $0.entries.unorderedKeys }) {
                guard let entry = entry(key.name, in: key.scope), let url = entry.url else { continue }
                if matches(url, entry.identity) { await remove(key) }
            }
        }
    }

    private func put(_ entry: Entry, isStored: Bool) async {
        state.withLock { $0.insert(entry) }
        guard isStored, let salt = await store.open() else { return }
        await storage.write(entry.encoded, for: Self.itemName(of: entry.key, salt: salt))
    }

    private func remove(_ key: Key) async {
        state.withLock { $0.remove(key) }
        if let salt = await store.open() { await storage.write(nil, for: Self.itemName(of: key, salt: salt)) }
    }

    private static func itemName(of key: Key, salt: Data) -> String {
        var writer = RecordWriter(version: 1)
        writer.write(key.scope)
        writer.write(key.name)
        return itemPrefix + Digest(of: writer.data, key: salt).description
    }
}

extension RecentWrites.Entry {
    private static let version = 1

    fileprivate var encoded: Data {
        var writer = RecordWriter(version: Self.version)
        writer.write(name)
        writer.write(scope)
        writer.write(value)
        writer.write(optional: url?.description)
        writer.write(optional: identity)
        writer.write(stamp)
        return writer.checkedData
    }

    fileprivate init(decoding data: Data) throws {
        var reader = try RecordReader(checked: data, version: Self.version)
        self.init(try reader.string(), in: try reader.string(), value: try reader.data())
        url = try reader.optionalString().map { try RawURL($0) }
        identity = try reader.optionalString()
        stamp = try reader.int()
        guard (0..<1 << 62).contains(stamp) else { throw RecordError.damaged }
    }
}

extension RawResponse {
    /// Moves the stamp from the headers to ``writeStamp``.
    mutating func takeWriteStamp() {
        guard let text = headers[RecentWrites.stampHeader] else { return }
        writeStamp = Int(digits: text.utf8) ?? 0
        headers[RecentWrites.stampHeader] = nil
    }
}
