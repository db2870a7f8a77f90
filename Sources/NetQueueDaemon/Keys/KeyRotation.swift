import FoundationEssentials
import NetQueueSystem

/// The stored record of `netqueue key rotate`. It lets a new key open what earlier ones encrypted.
///
/// Each of its two slots is a list of earlier keys, newest first, encrypted by a later key. `key rotate` only fills
/// ``next``. The first start with that key makes it ``current``, in one write, and from then on the old key is refused.
/// Whatever is still encrypted by an earlier key is encrypted anew when it is opened, so an interruption loses nothing.
struct KeyRotation: Equatable {
    static let storageKey = "key-rotation"
    private static let format = 1
    private static let context = Data("netqueue earlier keys".utf8)
    /// How many earlier keys are kept, for the files of a daemon or a backend that was not in use meanwhile.
    private static let historyLimit = 16

    /// Empty until a rotation has been completed.
    private var current = Data()
    /// Empty unless a rotation waits for a restart.
    private var next = Data()

    /// Nil is a store whose key was never rotated. A damaged record counts as that too: the key in use needs none.
    init(record: Data?) throws {
        guard let record,
            var reader = try RecordError.nilIfDamaged({ try RecordReader(checked: record, version: Self.format) })
        else { return }
        current = try reader.data()
        next = try reader.data()
    }

    var record: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(current)
        writer.write(next)
        return writer.checkedData
    }

    var isPending: Bool { !next.isEmpty }

    /// The keys that came before this one, or nil if a rotation has replaced it or it is a stranger.
    func keys(before key: Data) -> [Data]? {
        Self.open(next, with: key) ?? (current.isEmpty ? [] : Self.open(current, with: key))
    }

    func isNext(_ key: Data) -> Bool { Self.open(next, with: key) != nil }

    /// Lets `new` open the store too, in place of any other key that was waiting. `keys` starts with the one in use.
    mutating func begin(from keys: [Data], to new: Data) {
        let earlier = keys.filter { $0 != new }.prefix(Self.historyLimit)
        next = Cipher(key: new)?.encrypt(Data(earlier.joined()), context: Self.context) ?? Data()
    }

    /// Completes the rotation if it waits for this key.
    mutating func complete(with key: Data) {
        if isNext(key) { current = exchange(&next, with: Data()) }
    }

    private static func open(_ slot: Data, with key: Data) -> [Data]? {
        Cipher(key: key)?.decrypt(slot, context: context).map { keys in
            stride(from: 0, to: keys.count, by: Cipher.keySize).map { Data(keys.dropFirst($0).prefix(Cipher.keySize)) }
        }
    }
}
