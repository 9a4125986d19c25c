include $(addprefix tools/packaging/,companions.mk install.mk portable.mk)
