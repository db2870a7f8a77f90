import FoundationEssentials

extension String {
    /// The value of an `Authorization` header for "user:password" (RFC 7617).
    package var asBasicAuthorization: String { "Basic " + Data(utf8).base64EncodedString() }
}

extension [(name: String, value: String)] {
    /// The pairs as a query or a form.
    package var urlEncoded: String {
        map { $0.name.utf8.percentEncoded() + "=" + $0.value.utf8.percentEncoded() }.joined(separator: "&")
    }
}
