import FoundationEssentials

/// The error that an AWS service, or a server that speaks S3, describes in a response.
package struct AWSError: Equatable, Sendable {
    /// Such as `NoSuchUpload`.
    package let code: String

    /// Reads the XML of S3 and the query services, or the header and JSON of the others. Nil if there is no error.
    package init?(headers: Headers, body: Data) {
        let xml = XMLText(body)
        let named =
            xml.contains("Error")
            ? xml["Code"] ?? "" : headers["X-Amzn-ErrorType"] ?? (try? JSON(parsing: body))?["__type"].string
        guard let named else { return nil }
        // The code may have a namespace before it and a URL after it.
        let bare = named.cut(at: ":")?.before ?? named
        code = (bare.cut(at: "#")?.after ?? bare).trimmed
    }
}

extension RawResponse {
    private static let maxAWSError = 16 << 10

    /// Reads the error in the body, and leaves the body ready to be read from its start.
    package mutating func readAWSError(for request: RawRequest) async -> AWSError? {
        _ = await readAhead(upTo: Self.maxAWSError, for: request)
        return AWSError(headers: headers, body: body.data?.prefix(Self.maxAWSError) ?? Data())
    }
}
