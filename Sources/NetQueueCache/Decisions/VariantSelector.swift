import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Matches requests to a stored response by its `Vary` (RFC 9111, section 4.1). It hashes values, as some are secret.
struct VariantSelector: Equatable {
    private static let unordered: [Header.Name] = [.acceptEncoding, .acceptLanguage, "Accept-Charset"]
    private static let unused = Digest(high: 0, low: 0)

    private let names: [Header.Name]
    /// The hashes of the headers that identify the caller, of `Accept-Language`, and of the others.
    private let secrets: Digest
    private let languages: Digest
    private let others: Digest
    /// The response's `Content-Language`, if it varies by language.
    private let language: String?

    init(response headers: Headers, to request: RawRequest, salt: Data) {
        names = Set(headers.members(of: .vary).map { $0.lowercased() }).sorted().map { Header.Name($0) }
        secrets = Self.hash(names.filter(request.isSecret), of: request, salt: salt)
        languages = Self.hash(names.filter { $0 == .acceptLanguage }, of: request, salt: salt)
        others = Self.hash(names.filter { !request.isSecret($0) && $0 != .acceptLanguage }, of: request, salt: salt)
        language = names.contains(.acceptLanguage) ? headers[.contentLanguage]?.lowercased() : nil
    }

    /// `ignoringSecrets` overlooks a token or cookie that has changed since, which is safe only within one identity.
    func matches(_ request: RawRequest, salt: Data, ignoringSecrets: Bool = false) -> Bool {
        if names.isEmpty { return true }
        let otherNames = names.filter { !request.isSecret($0) && $0 != .acceptLanguage }
        guard others == Self.hash(otherNames, of: request, salt: salt),
            ignoringSecrets || secrets == Self.hash(names.filter(request.isSecret), of: request, salt: salt)
        else { return false }
        return languages == Self.hash(names.filter { $0 == .acceptLanguage }, of: request, salt: salt)
            || (language != nil && language == Self.preferredLanguage(in: request.headers))
    }

    private static func hash(_ names: [Header.Name], of request: RawRequest, salt: Data) -> Digest {
        if names.isEmpty { return unused }
        var writer = RecordWriter(version: 1)
        for name in names { writer.write(optional: request.headers[name].map { normalized($0, of: name) }) }
        return Digest(of: writer.data, key: salt)
    }

    /// Removes the differences in spacing, case and order that cannot change a header's meaning.
    private static func normalized(_ value: String, of name: Header.Name) -> String {
        if name == .cookie || name == .authorization { return value }
        guard unordered.contains(name) else { return value.listMembers.joined(separator: ",") }
        return value.lowercased().filter { $0 != " " && $0 != "\t" }.listMembers.sorted().joined(separator: ",")
    }

    /// The language with the highest weight, unless there is a tie. A server that has this language would choose it.
    private static func preferredLanguage(in headers: Headers) -> String? {
        let ranked = normalized(headers[.acceptLanguage] ?? "", of: .acceptLanguage).listMembers.map { member in
            let parts = member.cut(at: ";")
            return (tag: parts?.before ?? member, weight: parts.map { Double($0.after.dropFirst(2)) ?? 0 } ?? 1)
        }
        let top = ranked.map(\.weight).max() ?? 0
        let best = ranked.filter { $0.weight == top }
        return best.count == 1 && top > 0 ? best.first?.tag : nil
    }

    init(from reader: inout RecordReader) throws {
        names = try reader.list { Header.Name(try $0.string()) }
        secrets = try reader.digest()
        languages = try reader.digest()
        others = try reader.digest()
        language = try reader.optionalString()
    }

    func write(to writer: inout RecordWriter) {
        writer.write(names) { $0.write($1.rawValue) }
        for digest in [secrets, languages, others] { writer.write(digest) }
        writer.write(optional: language)
    }
}
