import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The responses that one identity has for one URL. This is what a storage item holds.
struct CacheRecord {
    private static let version = 1
    private static let mostVariants = 16

    /// For people, with the values of its query masked.
    let url: String
    let identity: String?
    /// Newest first.
    var variants: [StoredResponse] = []

    var chunkedBodies: [ChunkedBody] { variants.compactMap(\.body.chunked) }

    /// Adds a response in place of those that it supersedes. A part never displaces a whole.
    mutating func add(_ response: StoredResponse, superseding matches: (StoredResponse) -> Bool) {
        variants.removeAll { old in
            guard matches(old) else { return false }
            return response.status != 206
                || (old.status == 206 && old.headers[.contentRange] == response.headers[.contentRange])
        }
        variants.insert(response, at: 0)
        if variants.count > Self.mostVariants {
            variants.remove(at: variants.lastIndex { $0.status == 206 } ?? variants.count - 1)
        }
    }

    func encoded(for key: CacheKey, bootID: String) -> Data {
        var writer = RecordWriter(version: Self.version)
        writer.write(key.resource)
        writer.write(key.owner)
        writer.write(url)
        writer.write(optional: identity)
        writer.write(bootID)
        writer.write(variants) { $1.write(to: &$0) }
        return writer.checkedData
    }
}

extension CacheRecord {
    /// Throws if the data is damaged, or belongs under another key.
    init(decoding data: Data, for key: CacheKey, time: any TimeSource) throws {
        var reader = try RecordReader(checked: data, version: Self.version)
        guard try CacheKey(resource: reader.digest(), owner: reader.digest()) == key else { throw RecordError.damaged }
        url = try reader.string()
        identity = try reader.optionalString()
        let bootID = try reader.string()
        variants = try reader.list { try StoredResponse(from: &$0, bootID: bootID, time: time) }
    }
}
