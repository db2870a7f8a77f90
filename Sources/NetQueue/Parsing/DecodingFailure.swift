import FoundationEssentials

extension RequestError {
    private static let shownBytes = 200

    /// Says where in the body the fault is, and how the body starts: often it is an error page.
    init(decoding type: Any.Type, from response: Response<Data>, failedWith error: any Error) {
        let cause = (error as? DecodingError)?.summary(under: "") ?? "\(error)"
        let start = String(decoding: response.value.prefix(Self.shownBytes), as: UTF8.self)
        let body = start.isEmpty ? "is empty" : "starts: \(start)\(response.value.count > Self.shownBytes ? "..." : "")"
        self.init(
            .decoding, "cannot read the response as \(type): \(cause); the body \(body)".printable,
            mayHaveBeenSent: true)
        self.response = response.raw
        serverError = error as? any ServerError
    }
}

extension DecodingError {
    /// The fault and its key path, such as "data[2].title is missing".
    func summary(under root: String) -> String {
        func place(_ keys: [any CodingKey]) -> String { keys.keyPath(under: root) }
        return switch self {
        case .keyNotFound(let key, let context): "\(place(context.codingPath + [key])) is missing"
        case .valueNotFound(let type, let context): "\(place(context.codingPath)) is null, but must be \(type)"
        case .typeMismatch(_, let context), .dataCorrupted(let context):
            "at \(place(context.codingPath)): \(context.reason)"
        @unknown default: "\(self)"
        }
    }
}

extension DecodingError.Context {
    /// For a number that does not fit, Foundation's own words are only that the data "was not valid JSON".
    fileprivate var reason: String {
        let text = underlyingError.map { "\($0)" } ?? debugDescription
        return String(text.hasSuffix(".") ? text.dropLast().prefix(300) : text.prefix(300))
    }
}

extension [any CodingKey] {
    var keyPath: String { keyPath(under: "") }

    fileprivate func keyPath(under root: String) -> String {
        let path = reduce(root) { path, key in
            key.intValue.map { "\(path)[\($0)]" } ?? (path.isEmpty ? "" : path + ".") + key.stringValue
        }
        return path.isEmpty ? "the top level" : path
    }
}
