import FoundationEssentials

extension Data {
    /// The body with the values of fields that are named like secrets hidden. Without any, it is unchanged.
    func maskingFields(type: String?) -> Data {
        if let json = try? JSON(parsing: self) {
            let masked = json.maskingFields
            return masked == json ? self : masked.encoded()
        }
        if let boundary = type?.parameter("boundary") { return maskingParts(boundary: boundary) }
        guard type?.lowercased().hasPrefix(MediaType.form.rawValue) == true,
            let form = String(validating: self, as: UTF8.self)
        else { return self }
        let fields = form.fields(separatedBy: "&").map { field in
            field.cut(at: "=").flatMap { $0.before.namesSecret ? "\($0.before)=\(Header.mask)" : nil } ?? field
        }
        return Data(fields.joined(separator: "&").utf8)
    }

    private func maskingParts(boundary: String) -> Data {
        let delimiter = Array("\r\n--\(boundary)".utf8)
        let parts = Array(self).split(separator: delimiter, omittingEmptySubsequences: false).map { part in
            guard let gap = part.firstRange(of: Array("\r\n\r\n".utf8)),
                String(decoding: part[..<gap.lowerBound], as: UTF8.self).parameter("name")?.namesSecret == true
            else { return Array(part) }
            return part[..<gap.upperBound] + Array(Header.mask.utf8)
        }
        return Data(parts.joined(separator: delimiter))
    }
}

extension JSON {
    fileprivate var maskingFields: JSON {
        if let array { return .array(array.map(\.maskingFields)) }
        guard var members = object else { return self }
        for (name, value) in members { members[name] = name.namesSecret ? .string(Header.mask) : value.maskingFields }
        return .object(members)
    }
}

extension String {
    fileprivate var namesSecret: Bool {
        let name = lowercased()
        return ["passw", "passphrase", "secret", "token", "credential", "authorization"].contains { name.contains($0) }
            || name.hasSuffix("key") || ["pass", "pwd", "pin", "otp", "cvv", "cvc"].contains(name)
    }
}
