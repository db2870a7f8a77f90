import NetQueueCore
import NetQueueSystem

/// Why a storage could not do what was asked. Its description holds no value.
public struct StorageError: Error, CustomStringConvertible {
    /// The kinds of failure. Later releases may add more.
    public struct Kind: Hashable, Sendable, CustomStringConvertible {
        /// The kind's name.
        public let description: String

        /// A value is there, but is not what was written. Writing or removing its key mends it.
        public static let damaged = Self(description: "damaged")
        /// The encryption key is not usable, or not the one that the values were written with.
        public static let wrongKey = Self(description: "wrong key")
        /// The storage cannot be used, as when the disk is full or the keyring is locked.
        public static let unavailable = Self(description: "unavailable")
    }

    /// What went wrong.
    public let kind: Kind
    /// What failed, and on what.
    public let description: String

    /// Makes an error, as a storage does.
    public init(_ kind: Kind, _ description: String) {
        self.kind = kind
        self.description = description
    }

    package init(_ error: RecordError, key: String) {
        self.init(error == .damaged ? .damaged : .unavailable, "cannot read \(key.quoted): \(error)")
    }

    /// Runs a backend's work, so that its callers see one type of error.
    package static func translating<Value>(_ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch let error as StorageError {
            throw error
        } catch {
            throw StorageError((error as? SQLiteError)?.isCorrupt == true ? .damaged : .unavailable, "\(error)")
        }
    }
}
