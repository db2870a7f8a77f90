extension String {
    /// The value of a header's parameter, as in `; charset="utf-8"` (RFC 9110, section 5.6.6).
    func parameter(_ name: String) -> String? {
        for field in fields(separatedBy: ";") {
            guard let (key, value) = field.cut(at: "="), key.trimmed.equalsIgnoringCase(name) else { continue }
            return value.cut(at: "\"")?.after.cut(at: "\"")?.before ?? (value.cut(at: ",")?.before ?? value).trimmed
        }
        return nil
    }
}
