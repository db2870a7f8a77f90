import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Identifies a record by keyed hashes of its URL (`resource`) and identity (`owner`). Its name reveals neither.
struct CacheKey: Hashable, Comparable {
    /// Starts the name of every storage item. The number is the version of the layout, chunks included.
    static let prefix = "cache1-"
    fileprivate static let tombstoneWord = "invalid"
    private static let anonymous = Digest(high: 0, low: 0)
    private static let allCallers = Digest(high: 0, low: 1)

    let resource: Digest
    let owner: Digest

    /// The key under which a shared cache keeps the same URL for all of its callers.
    var forAllCallers: CacheKey { CacheKey(resource: resource, owner: Self.allCallers) }
    var isForAllCallers: Bool { owner == Self.allCallers }

    var itemName: String { String(joining: Self.prefix, resource.description, "-", owner.description) }

    func itemName(ofChunk number: Int, of body: Digest) -> String { "\(itemName)-\(body)-\(number)" }

    static func itemPrefix(of resource: Digest) -> String { "\(prefix)\(resource)-" }

    /// Names an empty item which says that a URL's records are invalid, although some may still be in the storage.
    static func tombstoneName(of resource: Digest) -> String { "\(prefix)\(tombstoneWord)-\(resource)" }

    static func resource(of url: RawURL, rules: CacheRules = CacheRules(), salt: Data) -> Digest {
        let url = rules.ignoredQuery.isEmpty ? url : url.removingQueryItems(named: rules.ignoredQuery)
        var text = url.description.withBytes { Data(buffer: $0) }
        // No URL has a space, so a search never has the key of a GET.
        if let hash = rules.bodyHash { text += " \(hash)".utf8 }
        return Digest(of: text, key: salt)
    }

    static func < (left: Self, right: Self) -> Bool {
        (left.resource.high, left.resource.low, left.owner.high, left.owner.low)
            < (right.resource.high, right.resource.low, right.owner.high, right.owner.low)
    }

    /// Both halves are hashes already.
    func hash(into hasher: inout Hasher) { hasher.combine(resource.low ^ owner.low) }
}

extension CacheKey {
    /// The key of the request's own identity: its name, and the secrets that the caller wrote itself.
    init(_ request: RawRequest, salt: Data) {
        resource = Self.resource(of: request.url, rules: request.cacheRules, salt: salt)
        let isNamed = request.identity != nil && request.cacheRules.trustsIdentityName
        var secrets: [String] = []
        for header in isNamed ? Headers() : request.callerHeaders ?? request.headers where request.isSecret(header.name)
        {
            secrets.append(String(joining: header.name.rawValue.lowercased(), ":", header.value))
        }
        guard request.identity != nil || !secrets.isEmpty else {
            owner = Self.anonymous
            return
        }
        var writer = RecordWriter(version: 1)
        writer.write(optional: request.identity?.name)
        writer.write(optional: request.identity?.incarnation)
        writer.write(secrets.sorted()) { $0.write($1) }
        owner = Digest(of: writer.data, key: salt)
    }
}

extension RawURL {
    fileprivate func removingQueryItems(named names: [String]) -> RawURL {
        guard let query else { return self }
        let kept = query.fields(separatedBy: "&").filter { item in
            let name = item.utf8.prefix { $0 != UInt8(ascii: "=") }.percentDecoded
            return !item.isEmpty && !names.contains { $0.utf8.elementsEqual(name) }
        }
        return RawURL(origin: origin, target: kept.isEmpty ? path : path + "?" + kept.joined(separator: "&"))
    }
}

/// The parsed name of a storage item.
enum CacheItem {
    case record(CacheKey)
    case chunk(CacheKey, body: Digest, number: Int)
    case tombstone(resource: Digest)

    init?(name: String) {
        let parts = name.utf8.dropFirst(CacheKey.prefix.utf8.count).split(separator: UInt8(ascii: "-"))
        if parts.count == 2, parts[0].elementsEqual(CacheKey.tombstoneWord.utf8), let resource = Self.digest(parts[1]) {
            self = .tombstone(resource: resource)
            return
        }
        guard parts.count >= 2, let resource = Self.digest(parts[0]), let owner = Self.digest(parts[1]) else {
            return nil
        }
        let key = CacheKey(resource: resource, owner: owner)
        if parts.count == 2 {
            self = .record(key)
        } else if parts.count == 4, let body = Self.digest(parts[2]), let number = Int(digits: parts[3]),
            number < 1 << 24
        {
            self = .chunk(key, body: body, number: number)
        } else {
            return nil
        }
    }

    private static func digest(_ hex: Substring.UTF8View) -> Digest? {
        guard hex.count == 32 else { return nil }
        var digest = Digest(high: 0, low: 0)
        for digit in hex {
            guard let nibble = digit.hexValue else { return nil }
            digest.high = digest.high << 4 | digest.low >> 60
            digest.low = digest.low << 4 | UInt64(nibble)
        }
        return digest
    }
}
