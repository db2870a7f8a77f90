import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A multipart body (RFC 7578), laid out as curl lays it out.
///
/// Its boundaries derive from the job's key, so that the same command makes the same body and is known as a repeat.
struct Multipart {
    private static let typesByExtension = [
        "gif": "image/gif", "jpg": "image/jpeg", "jpeg": "image/jpeg", "png": "image/png", "svg": "image/svg+xml",
        "txt": "text/plain", "htm": "text/html", "html": "text/html", "pdf": "application/pdf",
        "xml": "application/xml",
    ]

    let contentType: String
    private var builder = BodyBuilder()

    var body: RawBody { builder.body }

    init(_ fields: [FormField], type: String?, key: String) throws {
        let type = type ?? "multipart/form-data"
        let boundary = Self.boundary(0, key: key)
        contentType = "\(type); boundary=\(boundary)"
        let disposition = type.lowercased().hasPrefix("multipart/form-data") ? "form-data" : "attachment"
        for (number, field) in zip(1..., fields) {
            let named = disposition + (field.name.isEmpty ? "" : Self.parameter("name", field.name))
            try builder.append("--\(boundary)\r\n")
            if field.parts.count == 1 {
                try append(field.parts[0], disposition: named)
            } else {
                try append(mixed: field.parts, disposition: named, boundary: Self.boundary(number, key: key))
            }
        }
        try builder.append("--\(boundary)--\r\n")
    }

    private mutating func append(mixed parts: [FormField.Part], disposition: String, boundary: String) throws {
        try builder.append("Content-Disposition: \(disposition)\r\n")
        try builder.append("Content-Type: multipart/mixed; boundary=\(boundary)\r\n\r\n")
        for part in parts {
            try builder.append("--\(boundary)\r\n")
            try append(part, disposition: "attachment")
        }
        try builder.append("--\(boundary)--\r\n\r\n")
    }

    private mutating func append(_ part: FormField.Part, disposition: String) throws {
        var own = Headers()
        for line in part.headers {
            guard let header = Header(line: line.utf8) else { throw InputError("-F: ;headers= takes 'Name: value'") }
            own.append(header)
        }
        var headers = Headers()
        if !own.contains("Content-Disposition"), disposition != "attachment" || part.filename != nil {
            headers["Content-Disposition"] = disposition + (part.filename.map { Self.parameter("filename", $0) } ?? "")
        }
        headers[.contentType] = part.type ?? own[.contentType] ?? Self.guessedType(of: part)
        own[.contentType] = nil
        for header in Array(headers) + own {
            try header.validate()
            try builder.append("\(header.name): \(header.value)\r\n")
        }
        try builder.append("\r\n")
        switch part.content {
        case .text(let data): try builder.append(data)
        case .file(let path): try builder.append(contentsOf: Input(path))
        }
        try builder.append("\r\n")
    }

    private static func guessedType(of part: FormField.Part) -> String? {
        func type(of name: String) -> String? {
            name.contains(".") ? name.fields(separatedBy: ".").last.flatMap { typesByExtension[$0.lowercased()] } : nil
        }
        if let named = part.filename.flatMap(type) { return named }
        guard case .file(let path) = part.content, path != "-" else { return nil }
        guard part.filename != nil else { return type(of: path).flatMap { $0 == "text/plain" ? nil : $0 } }
        return type(of: path) ?? "application/octet-stream"
    }

    /// Escaped as the HTML standard's form submission does it.
    private static func parameter(_ name: String, _ value: String) -> String {
        let escapes: [Unicode.Scalar: String] = ["\"": "%22", "\r": "%0D", "\n": "%0A"]
        return "; \(name)=\"\(value.unicodeScalars.map { escapes[$0] ?? String($0) }.joined())\""
    }

    private static func boundary(_ number: Int, key: String) -> String {
        String(repeating: "-", count: 24) + Digest(of: Data("\(number) \(key)".utf8)).description.prefix(16)
    }
}
