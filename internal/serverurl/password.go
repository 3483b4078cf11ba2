package serverurl

// Passwords lists those in a URL, for whoever must keep them out of a text.
func Passwords(raw string) []string {
	u, err := Parse(raw)
	if err != nil {
		return nil
	}
	_, password := u.credentials()
	all := []string{password}
	for _, p := range u.parameters {
		if p.secret() {
			all = append(all, p.value)
		}
	}
	return all
}
