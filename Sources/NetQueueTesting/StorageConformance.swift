import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// The behaviour that netqueue expects of every storage, as checks that any test framework can run.
///
///     @Test(arguments: StorageConformance.checks)
///     func conforms(check: StorageConformance.Check) async throws {
///         let folder = makeEmptyFolder()
///         try await check.run { try MyStorage(path: folder) }
///     }
public enum StorageConformance {
    /// Opens a storage. Each call must give the same contents, by a new connection if the storage has such a thing.
    public typealias Open = @Sendable () async throws -> any Storage

    /// One expectation.
    public struct Check: Sendable, CustomStringConvertible {
        /// What is expected.
        public let description: String
        fileprivate let body: @Sendable (Open) async throws -> Void

        /// Runs the check on a storage that starts empty, and throws if it fails.
        public func run(opening open: Open) async throws { try await body(open) }
    }

    /// A failed check.
    public struct Failure: Error, CustomStringConvertible {
        /// What was expected and did not hold.
        public let description: String
    }

    /// Every check.
    public static let checks = [
        Check(description: "values are written, replaced and removed", body: basics),
        Check(description: "any bytes are a value", body: values),
        Check(description: "any text is a key", body: keys),
        Check(description: "entries are listed by prefix, with sizes", body: listing),
        Check(description: "an update sees the old value", body: updates),
        Check(description: "concurrent updates are atomic", body: atomicity),
    ]

    private static func expect(_ condition: Bool, _ what: String) throws {
        if !condition { throw Failure(description: "expected that \(what)") }
    }

    private static func basics(open: Open) async throws {
        let storage = try await open()
        try await expect(storage.read("a") == nil, "a missing key reads as nil")
        try await storage.remove("a")
        for durability in [Durability.durable, .expendable] {
            for value in [Data([1, 2, 3]), Data([4]), nil] {
                try await storage.write(value, for: "a", durability: durability)
                try await expect(storage.read("a") == value, "a \(durability) write is read back")
                try await expect(open().read("a") == value, "another connection sees a \(durability) write")
            }
        }
    }

    private static func values(open: Open) async throws {
        let storage = try await open()
        for value in [Data(), Data(0...255), Data(0...255).dropFirst(7), SecureRandom.bytes(1 << 20)] {
            try await storage.write(value, for: "a")
            try await expect(storage.read("a") == value, "a value of \(value.count) bytes is read back")
        }
    }

    private static func keys(open: Open) async throws {
        let storage = try await open()
        let long = String(repeating: "long/É", count: 2000)
        let keys = [
            "", ".", "..", "../up", "/root", "a", "A", "a/", "a\0b", "a\0c", "%41", "a b\r\n",
            "'; DROP TABLE items; --",
            "\u{E9}", "e\u{301}", "🍵", ".lock", long + "1", long + "2",
        ]
        for (index, key) in keys.enumerated() { try await storage.write(Data([UInt8(index)]), for: key) }
        for (index, key) in keys.enumerated() {
            try await expect(storage.read(key) == Data([UInt8(index)]), "the key \(key.quoted) keeps its own value")
        }
        let listed = try await storage.entries(withPrefix: "").map { Data($0.key.utf8) }
        try expect(listed.count == keys.count && Set(listed) == Set(keys.map { Data($0.utf8) }), "every key is listed")
        try await expect(storage.entries(withPrefix: long + "1").count == 1, "a long prefix is matched whole")
        for key in keys { try await storage.remove(key) }
        try await expect(storage.entries(withPrefix: "").isEmpty, "removed keys are not listed")
    }

    private static func listing(open: Open) async throws {
        let storage = try await open()
        let sizes = ["a/1": 0, "a/2": 1000, "a/": 5, "a0": 1, "A/3": 1, "a%": 2, "b": 1]
        for (key, size) in sizes { try await storage.write(Data(count: size), for: key) }
        for prefix in ["a/", "a%", "a_", "b", "c", ""] {
            let expected = sizes.filter { $0.key.hasPrefix(prefix) }.map { StorageEntry(key: $0, size: $1) }
            try await expect(
                Set(storage.entries(withPrefix: prefix)) == Set(expected), "\(prefix.quoted) lists its keys and sizes")
        }
    }

    private static func updates(open: Open) async throws {
        let storage = try await open()
        for expected in [Data([7]), Data([7, 7])] {
            try await storage.update("a", durability: .durable) { ($0 ?? Data()) + [7] }
            try await expect(storage.read("a") == expected, "an update builds on the old value")
        }
        try await storage.update("a", durability: .durable) { $0 }
        try await expect(storage.read("a") == Data([7, 7]), "an update may change nothing")
        try await storage.update("a", durability: .durable) { _ in nil }
        try await expect(storage.read("a") == nil, "an update to nil removes the key")
    }

    private static func atomicity(open: Open) async throws {
        let connections = try await [open(), open(), open()]
        try await withThrowingTaskGroup { group in
            for number in 0..<60 {
                group.addTask {
                    try await connections[number % 3].update("a", durability: .durable) {
                        ($0 ?? Data()) + [UInt8(number)]
                    }
                }
            }
            try await group.waitForAll()
        }
        try await expect(connections[0].read("a")?.sorted() == Array(0..<60), "no concurrent update is lost")
    }
}
