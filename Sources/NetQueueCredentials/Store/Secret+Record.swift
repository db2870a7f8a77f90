import NetQueueCore
import NetQueueSystem

extension Secret {
    /// The oldest format of a credential's record that can hold this secret, so that older releases read all they can.
    /// Format 2 added the tags 6 and 7.
    var format: Int {
        switch self {
        case .oauth2(let grant) where !grant.params.isEmpty: 2
        case .webhook(let keys) where keys.count != 1: 2
        default: 1
        }
    }
}

extension RecordWriter {
    mutating func write(_ secret: Secret) {
        switch secret {
        case .headers(let headers, let kind):
            write(1)
            write(headers)
            write(kind.rawValue)
        case .cookies(let list):
            write(2)
            write(list.cookies) { $0.write($1) }
        case .oauth2(let grant):
            write(grant.params.isEmpty ? 3 : 6)
            write(grant.tokenURL.description)
            for text in [grant.clientID, grant.clientSecret, grant.refreshToken, grant.scope, grant.audience] {
                write(optional: text)
            }
            write(grant.sendsSecretInBody)
            guard !grant.params.isEmpty else { return }
            write(grant.sortedParams) { writer, field in
                writer.write(field.name)
                writer.write(field.value)
            }
        case .webhook(let keys) where keys.count == 1:
            write(4)
            write(keys[0])
        case .webhook(let keys):
            write(7)
            write(keys) { $0.write($1) }
        case .appToken:
            write(5)
        }
    }
}

extension RecordReader {
    mutating func secret() throws -> Secret {
        let tag = try int()
        switch tag {
        case 1:
            let headers = try headers()
            guard let kind = CredentialKind(rawValue: try string()) else { throw RecordError.unknownValue }
            return .headers(headers, kind: kind)
        case 2:
            return .cookies(Cookies(try list { try $0.cookie() }))
        case 3, 6:
            var grant = try OAuth2(
                tokenURL: string(), clientID: optionalString(), clientSecret: optionalString(),
                refreshToken: optionalString(), scope: optionalString())
            grant.audience = try optionalString()
            grant.sendsSecretInBody = try bool()
            if tag == 6 {
                grant.params = Dictionary(try list { (try $0.string(), try $0.string()) }) { first, _ in first }
            }
            return .oauth2(grant)
        case 4:
            return .webhook(keys: [try data()])
        case 7:
            return .webhook(keys: try list { try $0.data() })
        case 5:
            return .appToken
        default:
            throw RecordError.unknownValue
        }
    }
}
