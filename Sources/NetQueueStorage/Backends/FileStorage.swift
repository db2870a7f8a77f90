import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A storage that keeps each value in a file of its own. Several processes can share it.
public struct FileStorage: Storage {
    private let storage: BlockingStorage<FileBackend>

    /// Opens the folder at `path`, and makes it, private to this user, if it is missing.
    public init(path: String) throws { storage = try BlockingStorage { try FileBackend(path: path) } }

    /// The value under a key, or nil if there is none.
    public func read(_ key: String) async throws -> Data? { try await storage.read(key) }

    /// Replaces a key's value. Nil removes it.
    public func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await storage.write(value, for: key, durability: durability)
    }

    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    public func update(
        _ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?
    ) async throws {
        try await storage.update(key, durability: durability, change)
    }

    /// The keys that start with `prefix`, in no order.
    public func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await storage.entries(withPrefix: prefix)
    }
}

extension FileStorage: BatchReadingStorage {
    package func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async throws
        -> [Value?]
    {
        try await storage.read(keys, decode: decode)
    }
}

/// Each file is a checksummed record of a key and its value. It is replaced atomically, so readers take no lock.
private struct FileBackend: BlockingBackend {
    private static let version = 1

    private let path: String
    private let lock: FileLock

    init(path: String) throws {
        self.path = try Files.absolute(path)
        try Files.createFolder(self.path)
        lock = try FileLock(path: self.path + "/.lock")
        try lock.withLock(removeTemporaryFiles)
    }

    func exclusively(_ body: () throws -> Void) throws { try lock.withLock(body) }

    func read(_ key: String) throws -> Data? {
        guard let contents = try Files.read(path + "/" + ItemFileName.name(for: key)) else { return nil }
        do throws(RecordError) {
            var reader = try RecordReader(checked: contents, version: Self.version)
            guard try reader.string().utf8.elementsEqual(key.utf8) else { throw .damaged }
            return try reader.data()
        } catch {
            throw StorageError(error, key: key)
        }
    }

    func write(_ value: Data?, for key: String, durability: Durability) throws {
        let file = path + "/" + ItemFileName.name(for: key)
        guard let value else {
            try Files.remove(file)
            if durability == .durable { try Files.syncFolder(path) }
            return
        }
        var writer = RecordWriter(version: Self.version)
        writer.write(key)
        writer.write(value)
        try Files.replace(file, with: writer.checkedData, synced: durability == .durable)
    }

    func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        try ItemFileName.filter(Files.names(in: path), keyPrefix: prefix).compactMap { name in
            do {
                return try entry(inFileNamed: name).flatMap { $0.key.utf8.starts(with: prefix.utf8) ? $0 : nil }
            } catch let error as SystemError where error.isMissingFile {
                return nil
            }
        }
    }

    /// A damaged file is listed too if its name gives the key, so that it can be reported or evicted.
    private func entry(inFileNamed name: String) throws -> StorageEntry? {
        let file = try File(path + "/" + name)
        let size = try file.size()
        for length in [min(size, 512), min(size, 16 << 10), size] {
            if let entry = Self.entry(startingWith: try file.read(at: 0, count: length)),
                (0...size).contains(entry.size), ItemFileName.name(for: entry.key) == name
            {
                return entry
            }
        }
        return ItemFileName.key(of: name).map { StorageEntry(key: $0, size: size) }
    }

    private static func entry(startingWith start: Data) -> StorageEntry? {
        guard var reader = try? RecordReader(start, version: version) else { return nil }
        return try? StorageEntry(key: reader.string(), size: reader.int())
    }

    /// Writers hold the lock, so a temporary file that is found under the lock was left by a crash.
    private func removeTemporaryFiles() throws {
        for name in try Files.names(in: path) where name.hasPrefix(".") && name.hasSuffix(Files.temporarySuffix) {
            let middle = name.utf8.dropFirst().dropLast(Files.temporarySuffix.utf8.count)
            if middle.count == 16, middle.allSatisfy({ $0.hexValue != nil }) { try Files.remove(path + "/" + name) }
        }
    }
}

/// The name of the file that holds a key's value.
///
/// It is the key with all but lower-case letters, digits, "-" and "_" percent-encoded, so it is safe even on a
/// case-insensitive file system. A long name is truncated, and ends with "~" and the key's hash.
private enum ItemFileName {
    private static let suffix = ".item"
    private static let maxStemLength = 200

    static func name(for key: String) -> String {
        let stem = encode(key)
        guard stem.count > maxStemLength else { return stem + suffix }
        return "\(stem.prefix(maxStemLength))~\(Digest(of: Data(key.utf8)))\(suffix)"
    }

    /// The key, or nil if the name was truncated or is not an item's.
    static func key(of name: String) -> String? {
        let key = String(decoding: name.utf8.dropLast(suffix.utf8.count).percentDecoded, as: UTF8.self)
        return self.name(for: key) == name ? key : nil
    }

    /// The names that may belong to keys with a prefix.
    static func filter(_ names: [String], keyPrefix: String) -> [String] {
        let start = encode(keyPrefix).utf8.prefix(maxStemLength)
        return names.filter { $0.utf8.starts(with: start) && $0.hasSuffix(suffix) }
    }

    private static func encode(_ key: String) -> String {
        key.utf8.percentEncoded { ($0.isAlphanumeric && $0 == $0.asciiLowercased) || "-_".utf8.contains($0) }
    }
}
