import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// AWS Signature Version 4, in the `Authorization` header.
///
/// libcurl has a signer, but 7.88 signs the query as it is written, neither sorted nor encoded, and servers refuse the
/// result (curl issue 9717). It also takes the time from the system's clock, which may be the thing that is wrong, and
/// would not serve an app that uses another transport. So the signature is made here, with libsodium's hashes.
package enum AWSSignature {
    private static let algorithm = "AWS4-HMAC-SHA256"
    private static let dateHeader: Header.Name = "X-Amz-Date"
    private static let tokenHeader: Header.Name = "X-Amz-Security-Token"
    private static let payloadHeader: Header.Name = "X-Amz-Content-Sha256"
    private static let signatureHeaders = [.authorization, dateHeader, tokenHeader, payloadHeader]
    private static let presignedParameters = [
        "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token",
        "X-Amz-Signature", "X-Amz-SignedHeaders", "AWSAccessKeyId", "Expires", "Signature", "x-amz-security-token",
    ]
    /// S3 lets a body go unsigned. A larger one does, or it would be read in full before each attempt, even offline.
    private static let maxSignedS3Body = 1 << 20

    /// Whether an AWS client has signed the request, in a header or in the query.
    package static func isPresent(in headers: Headers, target: String) -> Bool {
        headers[.authorization]?.hasBytePrefix("AWS") == true || isPresigned(target)
    }

    /// Removes a signature, with the headers and query parameters that belong to it.
    package static func remove(from request: inout RawRequest) {
        request.headers.removeAll { signatureHeaders.contains($0.name) }
        guard isPresigned(request.url.target), let query = request.url.query else { return }
        let kept = query.fields(separatedBy: "&").filter {
            !presignedParameters.contains($0.cut(at: "=")?.before ?? $0)
        }
        request.url.target = request.url.path + (kept.isEmpty ? "" : "?" + kept.joined(separator: "&"))
    }

    /// Signs one attempt, in place of any signature that the request has.
    static func sign(_ request: inout RawRequest, with key: AWSKey, at now: Date) async throws {
        remove(from: &request)
        let payload = try await payloadHash(of: request, for: key)
        let timestamp = CivilTime(now).basicFormat
        let target = CanonicalTarget(request.url, isObjectName: key.isForS3)
        request.url.target = target.onTheWire
        request.headers[dateHeader] = timestamp
        request.headers[tokenHeader] = key.sessionToken
        request.headers[payloadHeader] = payload

        let headers = canonicalHeaders(of: request)
        let names = headers.map(\.name).joined(separator: ";")
        var canonical = Data("\(request.method)\n\(target.path)\n\(target.query)\n".utf8)
        for header in headers { canonical += Data("\(header.name):".utf8) + header.value + "\n".utf8 }
        canonical += "\n\(names)\n\(payload)".utf8

        let scope = [String(timestamp.prefix(8)), key.region, key.service, "aws4_request"]
        let stringToSign = [algorithm, timestamp, scope.joined(separator: "/"), SHA256.hash(canonical).hex]
        // Each step of the scope is signed with the result of the one before, and last the request.
        let steps = scope + [stringToSign.joined(separator: "\n")]
        let signature = steps.reduce(Data(("AWS4" + key.secretAccessKey).utf8)) { key, text in
            var code = HMAC(key: key)
            code.add(Data(text.utf8))
            return code.finish()
        }
        request.headers[.authorization] =
            "\(algorithm) Credential=\(key.accessKeyID)/\(scope.joined(separator: "/")), "
            + "SignedHeaders=\(names), Signature=\(signature.hex)"
    }

    private static func isPresigned(_ target: String) -> Bool {
        guard let query = target.cut(at: "?")?.after else { return false }
        return query.fields(separatedBy: "&").contains {
            $0.hasBytePrefix("X-Amz-Signature=") || $0.hasBytePrefix("AWSAccessKeyId=")
        }
    }

    private static func payloadHash(of request: RawRequest, for key: AWSKey) async throws -> String {
        let body = request.body
        if key.isForS3, !body.isReplayable || body.length ?? .max > maxSignedS3Body { return "UNSIGNED-PAYLOAD" }
        guard body.isReplayable else {
            throw RequestError(.invalidRequest, "a body that can be read only once cannot be signed", request: request)
        }
        var hash = SHA256()
        for try await chunk in body {
            hash = try await BlockingExecutor.compute(bytes: chunk.count) { [hash] in
                var hash = hash
                hash.add(chunk)
                return hash
            }
        }
        return hash.finish().hex
    }

    /// The headers that must be signed, sorted by name. Others are left out, since a proxy may change them.
    private static func canonicalHeaders(of request: RawRequest) -> [(name: String, value: Data)] {
        var values: [String: [Data]] = [:]
        for header in request.headers
        where header.name.hasPrefix("X-Amz-") || [.host, .contentType, "Content-MD5"].contains(header.name) {
            let words = header.valueBytes.split(whereSeparator: \.isWhitespace)
            values[header.name.rawValue.lowercased(), default: []].append(Data(words.joined(separator: " ".utf8)))
        }
        values["host"] = values["host"] ?? [Data(request.url.origin.authority.utf8)]
        return values.sorted { $0.key < $1.key }.map { ($0.key, Data($0.value.joined(separator: ",".utf8))) }
    }
}

/// A request's path and query as a signature covers them.
private struct CanonicalTarget {
    let path: String
    let query: String
    /// What to send. It is encoded as it was signed, because servers differ in how they read `+` and other reserved
    /// characters.
    let onTheWire: String

    init(_ url: RawURL, isObjectName: Bool) {
        let sentPath = isObjectName ? Self.encoded(path: url.path.utf8.percentDecoded) : url.path
        // Other services normalise the path, and then encode it a second time.
        path = isObjectName ? sentPath : Self.encoded(path: Self.normalized(url.path).utf8)

        let fields = (url.query?.fields(separatedBy: "&") ?? []).filter { !$0.isEmpty }.map { field in
            let pair = field.cut(at: "=")
            return (name: Self.encoded(field: pair?.before ?? field), value: pair.map { Self.encoded(field: $0.after) })
        }
        query = fields.map { ($0.name, $0.value ?? "") }.sorted(by: <).map { "\($0)=\($1)" }.joined(separator: "&")
        let sentQuery = fields.map { field in field.value.map { "\(field.name)=\($0)" } ?? field.name }
        onTheWire = sentPath + (fields.isEmpty ? "" : "?" + sentQuery.joined(separator: "&"))
    }

    private static func encoded(path: some Collection<UInt8>) -> String {
        path.percentEncoded { $0.isUnreserved || $0 == UInt8(ascii: "/") }
    }

    private static func encoded(field: String) -> String {
        field.utf8.map { $0 == UInt8(ascii: "+") ? UInt8(ascii: " ") : $0 }.percentDecoded.percentEncoded()
    }

    private static func normalized(_ path: String) -> String {
        var kept: [String] = []
        for segment in path.fields(separatedBy: "/") where !segment.isEmpty && segment != "." {
            if segment == ".." { _ = kept.popLast() } else { kept.append(segment) }
        }
        return "/" + kept.joined(separator: "/") + (path.hasSuffix("/") && !kept.isEmpty ? "/" : "")
    }
}
