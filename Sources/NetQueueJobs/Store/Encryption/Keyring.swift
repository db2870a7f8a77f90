import FoundationEssentials
import NetQueueSystem

/// What an encrypted store keeps about its encryption: its ``DataKey``, wrapped by the owner's key. A store that is
/// not encrypted has none. Its checksum tells damage from a wrong key.
package struct Keyring {
    /// The name of its file, or of its row of metadata.
    package static let name = "keyring"
    private static let format = 1
    private static let context = Data("netqueue data key".utf8)

    /// Whether encryption is being turned on or off. Which of the two is up to whoever opens the store next.
    package let isConverting: Bool
    private let wrappedKey: Data

    init(_ dataKey: DataKey, wrappedBy key: Data, isConverting: Bool) throws {
        self.isConverting = isConverting
        wrappedKey = try Self.cipher(key).encrypt(dataKey.bytes, context: Self.context)
    }

    package init(record: Data) throws {
        var reader = try RecordReader(checked: record, version: Self.format)
        isConverting = try reader.bool()
        wrappedKey = try reader.data()
    }

    package var record: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(isConverting)
        writer.write(wrappedKey)
        return writer.checkedData
    }

    /// Nil if another key wrapped it.
    func dataKey(unwrappedBy key: Data) throws -> DataKey? {
        try Self.cipher(key).decrypt(wrappedKey, context: Self.context).flatMap(DataKey.init)
    }

    private static func cipher(_ key: Data) throws -> Cipher {
        try Cipher(key: key).orThrow(EncryptionError.keySize(key.count))
    }
}

/// Where a store keeps its ``Keyring``. Every call blocks.
package protocol KeyringLocation {
    /// The store, as an error names it.
    var storeName: String { get }
    func read() throws -> Keyring?
    /// Replaces it durably, or with nil removes it. Writing what is already there changes nothing.
    func write(_ keyring: Keyring?) throws
}

/// A keyring in a file, and in a copy beside it, since one bad block would otherwise lose the whole store.
package struct KeyringFile: KeyringLocation {
    package let storeName: String
    private let paths: [String]

    package init(path: String, storeName: String) {
        self.storeName = storeName
        paths = [path, path + ".copy"]
    }

    package init(inQueueFolder folder: String) {
        self.init(path: folder + "/" + Keyring.name, storeName: "the queue in \(folder)")
    }

    package var exists: Bool { paths.contains(where: Files.exists) }

    package func read() throws -> Keyring? {
        for path in paths {
            if let keyring = try RecordError.nilIfDamaged({ try contents(of: path).map(Keyring.init) }) ?? nil {
                return keyring
            }
        }
        if exists { throw EncryptionError.damagedKeyring(paths[0]) }
        return nil
    }

    /// The first file is written first and removed last, so the copy is never ahead of it.
    package func write(_ keyring: Keyring?) throws {
        guard let record = keyring?.record else {
            for path in paths.reversed() where Files.exists(path) {
                try Files.remove(path)
                try Files.syncFolder(Files.folder(of: path))
            }
            return
        }
        for path in paths where try contents(of: path) != record { try Files.replace(path, with: record) }
    }

    private func contents(of path: String) throws -> Data? {
        do {
            return try Files.read(path)
        } catch  where error.isUnreadableBlock {
            return nil
        }
    }
}
