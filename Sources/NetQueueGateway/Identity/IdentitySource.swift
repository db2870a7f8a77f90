import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Where a gateway finds the name of a caller: an upstream's `identity_from`.
package enum IdentitySource: Equatable, Sendable {
    /// The user of `Authorization: Basic`.
    case basic
    /// A claim of the JSON Web Token in `Authorization`.
    case jwt(claim: String)
    case cookie(String)
    case header(Header.Name)

    package init(parsing text: String) throws(InputError) {
        let (kind, name) = text.cut(at: ":") ?? (text, "")
        switch kind {
        case "basic" where text == kind: self = .basic
        case "jwt" where !name.isEmpty && name == name.trimmed: self = .jwt(claim: name)
        case "cookie" where name.isToken: self = .cookie(name)
        case "header" where name.isToken: self = .header(Header.Name(name))
        default: throw InputError(#"expected "basic", "jwt:sub", "cookie:NAME" or "header:NAME""#)
        }
    }

    /// What a request says about its sender. Nil if it says nothing that can be read in only one way.
    func claim(in headers: Headers) -> Claim? {
        switch self {
        case .basic:
            guard let (scheme, value) = Self.authorization(in: headers), scheme.equalsIgnoringCase("Basic"),
                let pair = try? StreamingBase64Decoder.decode(value), let colon = pair.firstIndex(of: UInt8(ascii: ":"))
            else { return nil }
            let user = Data(pair[..<colon])
            return user.isEmpty ? nil : Claim(value: user, realm: "basic", isSecret: false)
        case .jwt(let name):
            guard let parts = Self.authorization(in: headers)?.value.fields(separatedBy: "."), parts.count == 3,
                let payload = try? JSON(parsing: StreamingBase64Decoder.decode(parts[1]))
            else { return nil }
            var subject = payload[name].string
            if case .number(let number) = payload[name] { subject = number.text }
            guard let subject, !subject.isEmpty else { return nil }
            // A subject is unique only within its issuer (RFC 7519, section 4.1.2).
            let realm = "jwt:\(name) \(payload["iss"].string ?? "")"
            return Claim(value: Data(subject.utf8), realm: realm, isSecret: false)
        case .cookie(let name):
            let start = Data("\(name)=".utf8)
            let pairs = headers.filter { $0.name == .cookie }.flatMap {
                $0.valueBytes.split(separator: UInt8(ascii: ";"))
            }
            let values = pairs.map(\.trimmed).filter { $0.starts(with: start) }.map { $0.dropFirst(start.count) }
            return Self.secretClaim(values, realm: "cookie:\(name)")
        case .header(let name):
            let values = headers.filter { $0.name == name }.map(\.valueBytes)
            return Self.secretClaim(values, realm: "header:\(name.rawValue.lowercased())")
        }
    }

    /// Servers disagree on which of several values counts, so all of them together make the name.
    private static func secretClaim(_ values: [Data], realm: String) -> Claim? {
        if values.allSatisfy(\.isEmpty) { return nil }
        return Claim(value: Data(values.joined(separator: "\n".utf8)), realm: realm, isSecret: true)
    }

    /// The scheme, which may be missing, and the value of a request's only `Authorization` line.
    private static func authorization(in headers: Headers) -> (scheme: String, value: String)? {
        let lines = headers.values(of: .authorization)
        guard lines.count == 1, let line = lines.first?.trimmed else { return nil }
        return line.cut(at: " ").map { ($0.before, $0.after.trimmed) } ?? ("", line)
    }
}

/// Who a request says that it is from. Nothing has checked it.
struct Claim: Sendable {
    let value: Data
    /// What the value is unique within.
    let realm: String
    /// Whether the value is itself a login, such as a session's id, so that only its hash may be shown.
    let isSecret: Bool
}

/// The secrets that one request carries, and the name that they claim.
final class Login: Sendable {
    private static let longestName = 64

    /// All of the request's auth headers, cookies included.
    let secrets: Headers
    /// The hash of the secrets that say who the caller is. Beside a password, a token or the named cookie, other cookies
    /// are left out, since they change while the login stays.
    let id: Digest
    /// The hash of the name that the login may join. Nil if it can only be an identity of its own.
    let person: Digest?
    /// Whether it has what `identity_from` names.
    let hasClaim: Bool
    /// The claimed name as it is shown: in ASCII, and hashed if it is a secret.
    let name: String
    /// Whether `name` is what the person is called, and not a hash.
    let isNameReadable: Bool
    /// The name of its credential while it is an identity of its own.
    let ownName: String

    /// Nil if the request has no auth header. `key` keeps the hashes from being used to test guesses at a password.
    init?(_ secrets: Headers, source: IdentitySource, upstream: String, key: Data) {
        if secrets.isEmpty { return nil }
        let claim = source.claim(in: secrets)
        var tokens = secrets.filter { $0.name != .cookie }
        if case .header(let name) = source { tokens.removeAll { $0.name == name } }
        let identifying = claim == nil ? Array(secrets) : tokens

        var writer = RecordWriter(version: 1)
        writer.write(upstream)
        writer.write(claim?.realm ?? "")
        writer.write(claim?.value ?? Data())
        let claimHash = Digest(of: writer.data, key: key)
        let lines = identifying.map { (name: $0.name.rawValue.lowercased(), value: $0.valueBytes) }
        writer.write(lines.sorted { $0.name < $1.name }) { writer, line in
            writer.write(line.name)
            writer.write(line.value)
        }

        self.secrets = secrets
        id = Digest(of: writer.data, key: key)
        hasClaim = claim != nil
        isNameReadable = claim?.isSecret == false
        person = claim != nil && !tokens.isEmpty ? claimHash : nil
        if let claim, !claim.isSecret {
            let encoded = claim.value.percentEncoded { $0.isUnreserved || $0 == UInt8(ascii: "@") }
            name = String(encoded.prefix(Self.longestName))
        } else {
            name = claim == nil ? "caller" : "caller-" + claimHash.description.prefix(8)
        }
        ownName = "\(person == nil ? "caller" : name)~\(id.description.prefix(16))"
    }
}
