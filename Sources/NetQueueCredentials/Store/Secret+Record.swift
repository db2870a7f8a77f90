import NetQueueCore
import NetQueueSystem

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
            write(3)
            write(grant.tokenURL.description)
            for text in [grant.clientID, grant.clientSecret, grant.refreshToken, grant.scope, grant.audience] {
                write(optional: text)
            }
            write(grant.sendsSecretInBody)
        case .webhook(let key):
            write(4)
            write(key)
        case .appToken:
            write(5)
        }
    }
}

extension RecordReader {
    mutating func secret() throws -> Secret {
        switch try int() {
        case 1:
            let headers = try headers()
            guard let kind = CredentialKind(rawValue: try string()) else { throw RecordError.damaged }
            return .headers(headers, kind: kind)
        case 2:
            return .cookies(Cookies(try list { try $0.cookie() }))
        case 3:
            var grant = try OAuth2(
                tokenURL: string(), clientID: optionalString(), clientSecret: optionalString(),
                refreshToken: optionalString(), scope: optionalString())
            grant.audience = try optionalString()
            grant.sendsSecretInBody = try bool()
            return .oauth2(grant)
        case 4:
            return .webhook(key: try data())
        case 5:
            return .appToken
        default:
            throw RecordError.damaged
        }
    }
}
