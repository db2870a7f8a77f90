import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The name of the file that holds a key's value.
///
/// It is the key with all but small letters, digits, "-" and "_" percent-encoded, so it is safe on any file system,
/// also one that ignores case. A long one is cut, and ends with "~" and the key's hash.
enum ItemFileName {
    private static let suffix = ".item"
    private static let longestStem = 200

    static func name(for key: String) -> String {
        let stem = encode(key)
        guard stem.count > longestStem else { return stem + suffix }
        return "\(stem.prefix(longestStem))~\(Digest(of: Data(key.utf8)))\(suffix)"
    }

    /// The key, unless the name was cut or is not one of ours.
    static func key(of name: String) -> String? {
        let key = String(decoding: name.utf8.dropLast(suffix.utf8.count).percentDecoded, as: UTF8.self)
        return self.name(for: key) == name ? key : nil
    }

    /// The names that may belong to keys with a prefix.
    static func filter(_ names: [String], keyPrefix: String) -> [String] {
        let start = encode(keyPrefix).utf8.prefix(longestStem)
        return names.filter { $0.utf8.starts(with: start) && $0.hasSuffix(suffix) }
    }

    private static func encode(_ key: String) -> String {
        key.utf8.percentEncoded { ($0.isAlphanumeric && $0 == $0.asciiLowercased) || "-_".utf8.contains($0) }
    }
}
